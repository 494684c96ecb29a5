package bench

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

const lazyTime, pulledTime = "resume from a registry, and a first command", "pull, resume and a first command"

// registryFileBytes is the size of each of a guest's files. The first command reads the last of them.
const registryFileBytes = mib

// fromRegistry gives each trial a daemon with an empty store, whose host has been started.
func (m *Move) fromRegistry(ctx context.Context, s *session, r *Report) error {
	r.Linux = true
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	blobs := registry.WithBlobHandler(registry.NewDiskBlobHandler(s.dir))
	server := &http.Server{Handler: registry.New(blobs, registry.Logger(log.New(io.Discard, "", 0))), ReadHeaderTimeout: commandTimeout}
	go func() { _ = server.Serve(listener) }() // which ends when it is closed
	defer server.Close()
	if err := os.Setenv("RAMIFY_DOWNLOADS", filepath.Join(s.dir, "downloads")); err != nil { // the process is this suite's own
		return err
	}
	ref, last := listener.Addr().String()+"/bench:linux", fmt.Sprint("/files/", max(m.Files/registryFileBytes, 1)-1)
	var want string
	if err := s.withNewDaemon(ctx, func(n *session) (err error) {
		status, err := n.client.Status(ctx)
		if r.Host.Kind = status.Host; err == nil {
			want, err = m.push(ctx, n, ref, last)
		}
		return err
	}); err != nil {
		return err
	}
	var checked verified
	defer checked.report(r)
	start := func(series string, pull func(context.Context, *session) (travel.Transfer, error)) trial {
		return trial{series, func(ctx context.Context) error {
			return s.withNewDaemon(ctx, func(n *session) error {
				return r.time(series, nil, func() error {
					pulled, err := pull(ctx, n)
					if err != nil {
						return err
					}
					v, err := Subject{Linux: true}.resume(ctx, n, pulled.Tag)
					if err != nil {
						return err
					}
					got, err := v.do(ctx, "md5sum", last)
					return checked.note(ctx, cmp.Or(err, checkDigest(got, want)))
				})
			})
		}}
	}
	defer r.addTarget(pulledTime, lazyTime, atLeast, 5)
	return s.rounds(ctx, "starting from a registry", m.Rounds,
		start(lazyTime, func(ctx context.Context, n *session) (travel.Transfer, error) {
			return travel.PullLazily(ctx, n.client, ref, travel.Arrival{})
		}),
		start(pulledTime, func(ctx context.Context, n *session) (travel.Transfer, error) {
			return travel.Pull(ctx, n.client, ref, travel.Arrival{})
		}))
}

// withNewDaemon calls use with a daemon on whichever host runs Linux, and then frees its space.
func (s *session) withNewDaemon(ctx context.Context, use func(*session) error) error {
	dir, err := s.scratch(s.dir, false)
	if err != nil {
		return err
	}
	n, err := s.secondSession(ctx, dir, func(c *settings.Config) { c.Host = settings.HostAuto })
	if err == nil {
		err = use(n)
	}
	return cmp.Or(afterCleanUp(ctx, err, n.tearDown), os.RemoveAll(dir))
}

// push returns the digest of one file, which the snapshot does not have in its memory.
func (m *Move) push(ctx context.Context, n *session, ref, file string) (digest string, _ error) {
	n.progress("writing the guest's files", 0, 0)
	req := Subject{Linux: true}.guest(waiting, m.Memory).coldBoot()
	req.DiskBytes, req.Volatile = new(2*m.Files+gib), true
	vm, err := n.create(ctx, req)
	if err != nil {
		return "", err
	}
	archive, w := io.Pipe()
	defer archive.Close()
	go func() { w.CloseWithError(writeFiles(w, max(m.Files/registryFileBytes, 1))) }()
	if err := n.client.WriteArchive(ctx, vm.ID, "/", archive); err != nil {
		return "", err
	}
	v := testVM{n, vm.ID, true}
	if digest, err = v.do(ctx, "sh", "-c", "md5sum "+file+" && sync && echo 3 >/proc/sys/vm/drop_caches"); err != nil {
		return "", err
	}
	n.progress("pushing", 0, 0)
	tag := n.newTag()
	if _, err = n.client.Branch(ctx, vm.ID, api.BranchRequest{Tag: tag}); err == nil {
		_, err = travel.Push(ctx, n.client, tag, ref)
	}
	return digest, err
}

// writeFiles writes an archive whose files are half random and half text, and so compress about as programs do.
func writeFiles(w io.Writer, count int64) error {
	out, data, random := tar.NewWriter(w), make([]byte, registryFileBytes), rand.NewChaCha8([32]byte{})
	for i := range data {
		data[i] = 'a' + byte(i%26)
	}
	if err := out.WriteHeader(&tar.Header{Name: "files/", Mode: 0o755}); err != nil {
		return err
	}
	for i := range count {
		_, _ = random.Read(data[:len(data)/2]) // it cannot fail
		if err := out.WriteHeader(&tar.Header{Name: fmt.Sprint("files/", i), Mode: 0o644, Size: registryFileBytes}); err != nil {
			return err
		} else if _, err := out.Write(data); err != nil {
			return err
		}
	}
	return out.Close()
}
