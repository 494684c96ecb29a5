package lazy

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const chunks, chunkBytes = 12, 1 << 20

// A fixture is a store that lacks all of a pushed snapshot's disk.
type fixture struct {
	*registrytest.Registry
	store  *store.Store
	snap   *snapshot.Snapshot
	disk   []byte
	access api.PullRequest
	blobs  []string // of the disk's chunks
}

func openStore(t *testing.T) *store.Store {
	st := must(store.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { check(t, st.Close()) })
	return st
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Registry: registrytest.Start(t), store: openStore(t), disk: bytes.Repeat([]byte("a disk's content"), chunks*chunkBytes/16)}
	b := snapshot.NewBuilder(must(snapshot.Blank(0, nil, int64(len(f.disk)))), nil, nil)
	defer b.Close()
	check(t, b.PutDisk(0, f.disk))
	export := must(openStore(t).Export(t.Context(), must(b.Finish(t.Context(), snapshot.Machine{DirtyMemory: dirtylog.NewSet(0), DirtyDisk: dirtylog.NewSet(0)})), nil))
	image, parts := empty.Image, make([]bytes.Buffer, len(export.Parts))
	for i, part := range export.Parts {
		check(t, export.Write(t.Context(), &parts[i], part.Digest))
		layer := static.NewLayer(must(zstd.NewWriter(nil)).EncodeAll(parts[i].Bytes(), nil), "part")
		image, f.blobs = must(mutate.AppendLayers(image, layer)), append(f.blobs, must(layer.Digest()).String())
	}
	f.blobs = f.blobs[1:]
	f.access = api.PullRequest{Reference: f.Host + "/disk@" + must(image.Digest()).String(), Username: registrytest.User, Password: registrytest.Password}
	check(t, remote.Write(must(name.NewDigest(f.access.Reference)), image, registrytest.Access()))

	im := must(f.store.Import(export.Parts))
	defer im.Close()
	im.Defer(f.access.Reference)
	check(t, im.Add(t.Context(), export.Parts[0].Digest, &parts[0]))
	f.snap = must(im.Snapshot())
	f.Requests()
	return f
}

func (f *fixture) start(t *testing.T) *Service {
	s := New(Config{
		Store: f.store, Network: hostio.LocalNetwork(), Foreground: &foreground.Counter{}, Log: slog.New(slog.DiscardHandler),
		Roots: func(context.Context) (*x509.CertPool, error) { return x509.NewCertPool(), nil },
	})
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

// absent returns why a chunk cannot be read, or nil.
func (f *fixture) absent(chunk int64) *snapshot.AbsentError {
	_, err := f.snap.Disk().ReadAt(make([]byte, 1), chunk*chunkBytes)
	absent, _ := errors.AsType[*snapshot.AbsentError](err)
	return absent
}

func (f *fixture) wantWhole(t *testing.T, s *Service) {
	t.Helper()
	check(t, s.Await(t.Context(), f.store.Pulls.Of(f.snap), nil))
	if !bytes.Equal(must(io.ReadAll(f.snap.Disk())), f.disk) || len(f.store.Pulls.All()) > 0 {
		t.Errorf("the disk differs, or %v are left", f.store.Pulls.All())
	}
}

func TestWhatAGuestWaitsForPassesTheBackground(t *testing.T) {
	f := newFixture(t)
	s, held, release := f.start(t), make(chan struct{}, chunks), make(chan struct{})
	must(s.Renew(t.Context(), f.access))
	f.Corrupt("", func(w http.ResponseWriter, body []byte) {
		if bytes.Contains(must(must(zstd.NewReader(nil)).DecodeAll(body, nil))[:24], []byte{0, 9, 0, 0, 0, 0, 0, 0}) { // the first page of chunk 9
			_, _ = w.Write(body)
			return
		}
		held <- struct{}{}
		<-release
		_, _ = w.Write(body)
	})
	s.fetcherOf(f.store.Pulls.Of(f.snap)).hurry()
	for range backgroundChunks {
		<-held
	}
	if !s.Fetch(t.Context(), *f.absent(9)) || f.absent(9) != nil || f.absent(0) == nil {
		t.Error("the chunk has not come first")
	}
	close(release)
	f.wantWhole(t, s)
}

func TestAWrongChunkStallsThePullAndIsNeverRead(t *testing.T) {
	f := newFixture(t)
	s := f.start(t)
	must(s.Renew(t.Context(), f.access))
	f.Corrupt(f.blobs[3], registrytest.Flip)
	err := s.Await(t.Context(), f.store.Pulls.Of(f.snap), nil)
	if err == nil || !strings.Contains(err.Error(), "does not match the digest") || f.absent(3) == nil {
		t.Fatalf("the pull has ended with %v", err)
	}
	f.Corrupt("", nil)
	must(s.Renew(t.Context(), f.access))
	f.wantWhole(t, s)
}

func TestTheNextDaemonAsksForALoginAndGoesOn(t *testing.T) {
	f := newFixture(t)
	first := f.start(t)
	must(first.Renew(t.Context(), f.access))
	first.Fetch(t.Context(), *f.absent(5))
	if left := first.Describe(f.store.Pulls.Of(f.snap)).MissingBytes; left >= chunks*chunkBytes {
		t.Errorf("after a chunk, %d bytes are missing", left)
	}
	first.Stop()

	s, pull := f.start(t), f.store.Pulls.Of(f.snap)
	if err := s.Await(t.Context(), pull, nil); err == nil || !strings.Contains(s.Describe(pull).Stalled, "`ramify snapshot pull --lazy "+f.access.Reference+"`") {
		t.Fatalf("without a login, the pull is %+v: %v", s.Describe(pull), err)
	}
	wrong := f.access
	wrong.Password = "wrong"
	if _, err := s.Renew(t.Context(), wrong); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("a wrong login gave %v", err)
	}
	f.Requests()
	must(s.Renew(t.Context(), f.access))
	if f.wantWhole(t, s); strings.Contains(strings.Join(f.Requests(), " "), f.blobs[5]) {
		t.Error("a chunk was fetched twice")
	}
}
