package workerclient

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// Guest is what a worker boots: a workload, or Linux from files that the caller keeps.
type Guest struct {
	Kernel, Initramfs, Modules *os.File
	// Disk is from [snapshot.Snapshot.DiskOnly], with the machine's sizes.
	Disk                   *snapshot.Snapshot
	Workload, CPU, Cmdline string
}

// Boot returns once the guest runs.
func (w *Worker) Boot(ctx context.Context, g Guest) (err error) {
	request := workerrpc.BootRequest{Workload: g.Workload, CPU: g.CPU, Cmdline: g.Cmdline}
	var disk workerrpc.Attachment
	defer func() { disk.Close() }()
	if g.Disk != nil {
		if err := w.absent.admit(ctx, g.Disk); err != nil {
			return err
		}
		if disk, err = workerrpc.Attach(g.Disk); err != nil {
			return err
		}
		if request.Overlay, err = w.attachOverlay(ctx, g.Disk, &disk); err != nil {
			return err
		}
		request.DiskSize = g.Disk.Info().DiskBytes
	}
	var files []*os.File
	for role, f := range map[string]*os.File{workerrpc.KernelFile: g.Kernel, workerrpc.InitramfsFile: g.Initramfs, workerrpc.ModulesFile: g.Modules} {
		if f != nil {
			request.Files, files = append(request.Files, role), append(files, f)
		}
	}
	if err := do(ctx, w, workerrpc.Boot, request, workerrpc.Attachment{Manifest: disk.Manifest, Files: append(files, disk.Files...)}); err != nil {
		return err
	}
	if w.setGuest(g.Workload, request.DiskSize); g.Disk != nil {
		w.Snapshots.setLatest(g.Disk.Clone(), 0, request.Overlay)
	}
	return nil
}

func (w *Worker) setGuest(workload string, disk int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kind, w.size.Disk = guestkind.Of(workload), disk
}

// Handshake waits until the guest has responded. A Linux guest has then been given
// the wall clock, fresh entropy, hostname and a new machine id.
func (w *Worker) Handshake(ctx context.Context, hostname string) error {
	return do(ctx, w, workerrpc.Handshake, workerrpc.HandshakeRequest{Hostname: hostname}, noFiles)
}

// Ping waits until the guest has responded.
func (w *Worker) Ping(ctx context.Context) error {
	return do(ctx, w, workerrpc.Ping, workerrpc.Empty{}, noFiles)
}

// Park stops a running guest and its clocks, ready for a quick Wake.
func (w *Worker) Park(ctx context.Context) error {
	return do(ctx, w, workerrpc.Park, workerrpc.Empty{}, noFiles)
}

// Resume lets a paused guest go on, and steps a Linux guest's wall clock.
func (w *Worker) Resume(ctx context.Context) error {
	return do(ctx, w, workerrpc.Resume, workerrpc.Empty{}, noFiles)
}

// Wake resumes a paused guest, and proves in one round trip that it works. A Linux
// guest gets the wall clock, and unless hostname is empty a new identity.
func (w *Worker) Wake(ctx context.Context, hostname string, holdFlushes bool) error {
	return do(ctx, w, workerrpc.Wake, workerrpc.HandshakeRequest{Hostname: hostname, HoldFlushes: holdFlushes}, noFiles)
}

// Agent returns a client for a Linux guest's agent.
func (w *Worker) Agent() wire.Client {
	return wire.Client{Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, err := stream(ctx, w, workerrpc.Agent, workerrpc.Empty{}, noFiles)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}}
}

// Exec runs a command in either kind of guest.
func (w *Worker) Exec(ctx context.Context, cmd wire.Command) (wire.Result, error) {
	w.mu.Lock()
	kind := w.kind
	w.mu.Unlock()
	if kind != guestkind.Workload {
		return w.Agent().Exec(ctx, cmd)
	}
	response, err := call(ctx, w, workerrpc.Exec, workerrpc.ExecRequest{Args: cmd.Args, Timeout: cmd.Timeout}, noFiles)
	if err != nil {
		return wire.Result{}, err
	}
	return response.Result, errors.Join(writeOutput(cmd.Stdout, response.Stdout), writeOutput(cmd.Stderr, response.Stderr))
}

func writeOutput(w io.Writer, output []byte) error {
	if w == nil || len(output) == 0 {
		return nil
	}
	_, err := w.Write(output)
	return err
}

// Console writes the guest's console. With follow it goes on until the guest or
// ctx ends.
func (w *Worker) Console(ctx context.Context, out io.Writer, follow bool) error {
	conn, err := stream(ctx, w, workerrpc.Console, workerrpc.ConsoleRequest{Follow: follow}, noFiles)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer syncutil.CloseWhenDone(ctx, conn)()
	if _, err = io.Copy(out, conn); ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
