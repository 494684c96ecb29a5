package daemon

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

// hangLimit is far more than any input needs.
const hangLimit = 2 * time.Minute

// sealedHost opens no file of this machine.
type sealedHost struct{ bareHost }

func (sealedHost) OpenFile(_ context.Context, path string) (io.ReadCloser, error) {
	if path != "/allowed" {
		return nil, fs.ErrPermission
	}
	return io.NopCloser(strings.NewReader("\x7fELF" + strings.Repeat("\x00", 8188))), nil
}

func (sealedHost) ResolveFolder(context.Context, string, bool) (string, error) {
	return "", fs.ErrPermission
}

// A fixture is a daemon that can reach no network, no file outside its directory and no worker. It has
// a snapshot, an image, a pool and an ended sandbox, each named x, for requests to work on.
type fixture struct {
	socket string
	panics atomic.Pointer[string]
	stop   func() error
}

func (s *fixture) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(`msg="http: panic`)) {
		s.panics.Store(new(string(line)))
	}
	return len(line), nil
}

func newFixture(t testing.TB) *fixture {
	dir, err := os.MkdirTemp("", "ramify-")
	must(t, err)
	s, ctx := &fixture{socket: filepath.Join(dir, "s")}, context.Background()
	storeRecords(t, dir, exited("x", "x"))
	all, err := openServices(ctx, serviceConfig{
		startup: startup{Config: settings.Config{BootTimeout: time.Minute}}, dir: dir, storeDir: filepath.Join(dir, "store"), workerProgram: filepath.Join(dir, "no-worker"),
		host: sealedHost{}, noCgroups: errNoCgroups, log: slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	must(t, err)
	commitBlank(t, all.store, snapshot.Tag{Name: "x"})
	_, imageErr := all.images.Import(ctx, "x", "", io.NopCloser(bytes.NewReader(make([]byte, 8192))), nil)
	_, poolErr := all.pools.Create(ctx, api.PoolRequest{Name: "x", SnapshotTag: "x"})
	l, err := net.Listen("unix", s.socket)
	must(t, errors.Join(imageErr, poolErr, err))

	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- all.serveAPI(ctx, metrics.New("test"), map[string]net.Listener{unixListener: l}) }()
	s.stop = func() error {
		cancel()
		return errors.Join(<-ended, all.close(), os.RemoveAll(dir))
	}
	return s
}

// send returns the response to a request as it is written. The body's length is added here, so
// that a mutation which changes it still reaches the handler.
func (s *fixture) send(t testing.TB, line, headers string, body []byte) (status int, response []byte) {
	conn, err := net.Dial("unix", s.socket)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(hangLimit)))
	go fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n%s\r\n\r\n%s", line, len(body), strings.TrimSpace("A: a\r\n"+headers), body)
	resp, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: strings.Fields(line + " GET")[0]})
	if err != nil {
		t.Fatalf("no response: %v; panic: %s", err, httpapi.Encode(s.panics.Load()))
	}
	defer resp.Body.Close()
	in, begin := bufio.NewReader(resp.Body), httpapi.Encode(api.Change{Kind: api.ChangesBegin})
	if first, _ := in.Peek(len(begin)); bytes.Equal(first, begin) {
		must(t, conn.Close()) // the daemon's changes have no end, for which closing the body would wait
		return resp.StatusCode, first
	}
	response, _ = io.ReadAll(in) // a download may be broken off
	return resp.StatusCode, response
}

// bodies have a sound value for each field of each request.
var bodies = []string{
	`{"name":"n","snapshot_tag":"x","n":2,"labels":{"a":"b"},"env":["A=b"],"ttl_secs":1,"idle_secs":2.0,"partial":true,"memory_limit_mib":512,` +
		`"egress":{"net":"none","allow":["*.a.test:1-2"],"deny":["10.0.0.0/8"]},"warm":1,"max":2,"tag":"t","mode":"diff","wait":true,"parent_tag":"x","to":"t","tags":["x"]}`,
	`{"name":"n","image":"x","memory_bytes":67108864,"disk_bytes":1048576,"cpus":1,"cpu":"x86-64-v3","tracker":"bitmap","cold":true,"publish":["127.0.0.1:0:80/tcp"],` +
		`"args":["a"],"env":["A=b"],"dir":"/","user":"a:b","timeout_secs":1,"code":"1","tag":"t","kernel":"/allowed","rootfs":"/allowed","boot_wait_secs":1,"measure_diff":true}`,
	`{"workload":"touch:1M","name":"n","discard":true,"remove":true,"version":1,"traits":{"image":"a"},"parts":[{"digest":"` + strings.Repeat("0", 64) + `","bytes":1}]}`,
	`{"id":"n","name":"n","image_id":"x","vcpu_count":1,"mem_size_mib":64,"tags":{"a":"b"},"env":{"A":"b"},"warm_count":0,"max_count":1,"drives":[],` +
		`"egress":{"mode":"deny_all","allow_cidrs":["10.0.0.0/8"]},"command":"a","args":["b"],"timeout_secs":1,"path":"/allowed","content_base64":"YQ==",` +
		`"mode":420,"uid":0,"gid":0,"parents":true,"size":1,"from":"a","to":"b","target":"a","link_path":"b"}`,
}

const query = "?path=/a&follow=false&label=a%3Db&tag.a=b&limit=1&kind=sandbox&live_only&wait&keep=true&force&cols=1&rows=1" +
	"&interval_us=10000&duration_us=1&compare_bytes=0&replace&max_bytes=99999&source=a&retain_history=true"

func seedRequests(f *testing.F, s *fixture) {
	values := strings.NewReplacer("ANY", "GET", "{port}", "80", "...", "")
	for _, route := range allRoutes() {
		elements := strings.Split(values.Replace(route.Pattern), "/")
		for i, element := range elements {
			if strings.HasPrefix(element, "{") {
				elements[i] = "x"
			}
		}
		line := strings.Join(elements, "/") + query
		switch {
		case !strings.HasPrefix(line, "POST"):
			f.Add(line, "", []byte{})
		case strings.HasPrefix(line, "POST /v1"):
			for _, body := range bodies[:3] {
				f.Add(line, "", []byte(body))
			}
		default:
			f.Add(line, "", []byte(bodies[3]))
		}
	}
	f.Add("PUT /v1/images/example.test%2Fa:b", "Accept: "+api.EventStream+"\r\nX-Request-Id: a\r\nOrigin: http://a", make([]byte, 4096))
	part := "--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n"
	f.Add("POST /v1/sandboxes", "Content-Type: multipart/form-data; boundary=b",
		fmt.Appendf(nil, part+part+"--b--", api.RequestPart, "{}", api.KernelPart, "\x7fELF"+strings.Repeat("\x01", 128)))

	var p api.Parcel
	var stream bytes.Buffer
	_, description := s.send(f, "GET /v1/snapshots/x/parcel", "", nil)
	must(f, json.Unmarshal(description, &p))
	must(f, snapstream.WriteHead(&stream, p))
	for _, part := range p.Parts {
		must(f, snapstream.WriteLabel(&stream, part))
		_, content := s.send(f, "GET /v1/snapshots/x/parts/"+part.Digest, "", nil)
		stream.Write(content)
	}
	f.Add("PUT /v1/snapshots/t/parcel", "", stream.Bytes())
}

func unprintable(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
}

// FuzzRequest sends a request to any route. None may panic or hang, and only what the fixture
// lacks may be a failure of the daemon.
func FuzzRequest(f *testing.F) {
	s := newFixture(f)
	defer func() { must(f, s.stop()) }()
	seedRequests(f, s)
	lacks := []string{"starting a worker", "prepare the ", "prepare image", "/dev/kvm"}

	f.Fuzz(func(t *testing.T, line, headers string, body []byte) {
		if strings.ContainsAny(line, "\r\n") || strings.Contains(strings.ToLower(headers), "transfer-encoding") {
			return // the daemon would rightly wait for more
		}
		status, response := s.send(t, line, headers, body)
		var e api.Error
		_ = json.Unmarshal(response, &e) // net/http's own errors are plain text
		expected := slices.ContainsFunc(lacks, func(lack string) bool { return strings.Contains(e.Message, lack) })
		if status == http.StatusInternalServerError && !expected || unprintable(e.Message) || s.panics.Load() != nil {
			t.Errorf("got %d %q; panic: %s", status, response, httpapi.Encode(s.panics.Load()))
		}
		// So that no input depends on an earlier one.
		if status < http.StatusBadRequest && !strings.HasPrefix(line, "GET ") || bytes.Contains(bytes.ToLower(body), []byte("remove")) && strings.Contains(line, "exec") {
			must(t, s.stop())
			s = newFixture(t)
		}
	})
}
