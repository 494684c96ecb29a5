package travel

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

var contents = []string{"a manifest", strings.Repeat("a layer ", 9)}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// description is that of the snapshot whose parts are contents.
func description() string {
	p := api.Parcel{Version: api.ParcelVersion, Tag: "t"}
	for _, text := range contents {
		p.Parts = append(p.Parts, api.Part{Digest: digestOf(text), Bytes: int64(len(text))})
	}
	text, _ := json.Marshal(p) // a Parcel always encodes
	return string(text)
}

// A fakeDaemon has that snapshot, and lacks every part of any other.
type fakeDaemon struct {
	*client.Client
	checks    bool // it refuses a wrong part, as the real one does
	partsRead atomic.Int64
	taken     atomic.Pointer[[]byte] // the latest upload that was not cut
}

func newDaemon(t testing.TB) *fakeDaemon {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	d, mux := &fakeDaemon{}, http.NewServeMux()
	mux.HandleFunc("GET /v1/images", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") })
	mux.HandleFunc("GET /v1/snapshots/t/parcel", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, description()) })
	mux.HandleFunc("POST /v1/snapshots/t/parts", func(w http.ResponseWriter, r *http.Request) {
		var req api.PartsRequest
		_ = json.NewDecoder(r.Body).Decode(&req) // a failure asks for no part
		for _, digest := range req.Digests {
			d.partsRead.Add(1)
			fmt.Fprint(w, contents[slices.IndexFunc(contents, func(text string) bool { return digestOf(text) == digest })])
		}
	})
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		p, _ := snapstream.ReadHead(r.Body) // a failure leaves no part missing
		var digests []string
		for _, part := range p.Parts[min(1, len(p.Parts)):] {
			digests = append(digests, part.Digest)
		}
		_ = json.NewEncoder(w).Encode(digests)
	})
	mux.HandleFunc("PUT /", func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); d.checks && checkUpload(body) != nil {
			w.WriteHeader(http.StatusBadRequest)
		} else if err == nil {
			d.taken.Store(&body)
			fmt.Fprint(w, "{}")
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	var err error
	if d.Client, err = client.NewRemote(client.Remote{URL: server.URL}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	return d
}

// check fails unless a transfer that succeeded brought every part as described, and one that failed never ended its upload.
func (d *fakeDaemon) check(t *testing.T, result error) {
	t.Helper()
	taken := d.taken.Swap(nil)
	if (taken == nil) != (result != nil) {
		t.Fatalf("the result is %v, and the daemon took %v", result, taken)
	}
	if result != nil {
		return
	}
	if err := checkUpload(*taken); err != nil {
		t.Error(err)
	}
}

func checkUpload(body []byte) error {
	stream := bytes.NewBuffer(body)
	p, err := snapstream.ReadHead(stream)
	for left := p.Parts; len(left) > 0; {
		label, _ := snapstream.ReadLabel(stream)
		i := slices.IndexFunc(left, func(part api.Part) bool {
			return part.Digest == label && digestOf(string(stream.Bytes()[:min(max(part.Bytes, 0), int64(stream.Len()))])) == label
		})
		if i < 0 {
			return fmt.Errorf("part %s is wrong", label)
		}
		stream.Next(int(max(left[i].Bytes, 0)))
		left = slices.Delete(left, i, i+1)
	}
	if stream.Len() > 0 {
		return fmt.Errorf("%d bytes are left", stream.Len())
	}
	return err
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if (err == nil) != (phrase == "") || err != nil && !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v; want %q", err, phrase)
	}
}

// fileOf is an export, not compressed, whose description has the right checksum.
func fileOf(description string, rest []byte) []byte {
	sum := sha256.Sum256([]byte(description))
	return slices.Concat(binary.LittleEndian.AppendUint32([]byte("RAMIFYS\n"), uint32(len(description))), []byte(description), sum[:], rest)
}

func labelledParts() (parts []byte) {
	for _, text := range contents {
		sum := sha256.Sum256([]byte(text))
		parts = slices.Concat(parts, sum[:], []byte(text))
	}
	return parts
}

func TestLimitsOfAnExportedFile(t *testing.T) {
	capped.Run(t, 384<<20, func() {
		d, sound := newDaemon(t), fileOf(description(), labelledParts())
		padded := func(size int) []byte {
			return fileOf(description()+strings.Repeat(" ", size-len(description())), labelledParts())
		}
		// An empty frame with a window of 2^27 bytes and so many eighths more comes first.
		windowed := func(eighths byte) []byte {
			return zstd.EncodeTo([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 17<<3 | eighths, 1, 0, 0}, sound)
		}
		bomb := append(zstd.EncodeTo(nil, sound), bytes.Repeat(zstd.EncodeTo(nil, make([]byte, 1<<20)), 1<<16)...)
		for _, c := range []struct {
			file []byte
			want string
		}{
			{padded(api.MaxRequestBytes), ""}, {padded(api.MaxRequestBytes + 1), "over the limit"},
			{windowed(0), ""}, {windowed(1), "window size exceeded"},
			{bomb, "more than it describes"},
			{fileOf(strings.Replace(description(), `"bytes":10`, fmt.Sprint(`"bytes":`, maxManifest+1), 1), labelledParts()), "limit of 16 MiB"},
		} {
			_, err := Import(t.Context(), d.Client, bytes.NewReader(c.file), Arrival{})
			wantError(t, err, c.want)
			d.check(t, err)
		}
	})
}

func FuzzImport(f *testing.F) {
	d := newDaemon(f)
	d.checks = true // an import leaves that to it, so that no byte is hashed twice
	f.Add(description(), labelledParts())
	f.Add("", fileOf(description(), labelledParts()))
	f.Add("", zstd.EncodeTo(nil, fileOf(description(), labelledParts())))
	f.Fuzz(func(t *testing.T, description string, file []byte) {
		if description != "" {
			file = fileOf(description, file)
		}
		_, err := Import(t.Context(), d.Client, bytes.NewReader(file), Arrival{})
		d.check(t, err)
	})
}

func TestAPushCompressesOnlyWhatItSends(t *testing.T) {
	d, r := newDaemon(t), registrytest.Start(t)
	r.Login(t, registrytest.Password)
	push := func(r *registrytest.Registry, want int64) string {
		t.Helper()
		pushed, err := Push(t.Context(), d.Client, "t", r.Host+"/team/app:1")
		if read := d.partsRead.Swap(0); err != nil || read != want {
			t.Fatalf("%d parts were read, want %d: %v", read, want, err)
		}
		return pushed.Reference
	}
	if first, second := push(r, 2), push(r, 0); first != second {
		t.Errorf("the same snapshot is %s and %s", first, second)
	}

	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	_, err := Pull(t.Context(), d.Client, r.Host+"/team/app:1", Arrival{})
	d.check(t, err)
	push(r, 0)

	empty := registrytest.Start(t)
	empty.Login(t, registrytest.Password)
	push(empty, 2)
}
