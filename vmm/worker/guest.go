package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cow"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

func (s *server) kind() guestkind.Kind { return guestkind.Kind(s.guest.Load()) }

func (s *server) setKind(kind guestkind.Kind) { s.guest.Store(int32(kind)) }

func (s *server) empty() bool { return s.kind() == 0 }

func (s *server) boot(ctx context.Context, c *call, request workerrpc.BootRequest) error {
	return s.overlays.load(c, request.Overlay, func(overlay *cow.Overlay) error { return s.bootOnto(ctx, c, request, overlay) })
}

func (s *server) bootOnto(ctx context.Context, c *call, request workerrpc.BootRequest, overlay *cow.Overlay) (err error) {
	if len(request.Files) > len(c.attached.Files) {
		return errNoFile
	}
	files := map[string]*os.File{}
	for i, role := range request.Files {
		files[role] = c.attached.Files[i]
	}
	guest := vmm.Guest{
		Kernel: files[workerrpc.KernelFile], Initramfs: files[workerrpc.InitramfsFile], Cmdline: request.Cmdline, Overlay: overlay,
		Modules: files[workerrpc.ModulesFile], DiskSize: request.DiskSize, Workload: request.Workload, CPU: request.CPU,
	}
	kind := guestkind.Of(request.Workload)
	if kind == guestkind.Workload {
		if guest.Kernel, err = buildWorkload(request.Workload, s.config.Memory); err != nil {
			return err
		}
		defer guest.Kernel.Close()
	} else {
		if guest.Disk, err = snapshot.Unmarshal(c.attached.Manifest, c.attached.Files[len(request.Files):]); err != nil {
			return err
		}
		defer guest.Disk.Close()
	}
	if err := s.limitFiles(request.DiskSize); err != nil {
		return err
	}
	if err := s.machine.Boot(ctx, guest); err != nil {
		return err
	}
	s.setKind(kind)
	return nil
}

func buildWorkload(name string, memory int64) (*os.File, error) {
	spec, err := workload.Parse(name)
	if err != nil {
		return nil, err
	}
	return workload.File(workload.Build(spec, memory))
}

// whileAlive runs do with a context that also ends with the guest, and then
// gives the guest's end as the error.
func (s *server) whileAlive(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if end, err := s.machine.Wait(ctx); err == nil {
			cancel(end)
		}
	}()
	return syncutil.Cause(ctx, do(ctx))
}

func (s *server) handshake(ctx context.Context, _ *call, request workerrpc.HandshakeRequest) error {
	return s.handshakes.start(s.initGuest, request.Hostname).wait(ctx)
}

func (s *server) ping(ctx context.Context, _ *call, _ workerrpc.Empty) error {
	return s.whileAlive(ctx, func(ctx context.Context) error {
		if s.kind() == guestkind.Workload {
			return s.mailbox.Ping(ctx)
		}
		_, err := s.machine.Agent().Ping(ctx)
		return err
	})
}

func (s *server) resume(ctx context.Context, _ *call, _ workerrpc.Empty) error {
	if err := s.machine.Resume(ctx); err != nil {
		return err
	}
	if s.paused.Swap(false) && s.kind() == guestkind.Linux {
		return s.handshakes.start(s.initGuest, "").wait(ctx)
	}
	return nil
}

// initGuest returns when the guest has responded or ended. A Linux guest has then been
// given the wall clock, and unless hostname is empty a new identity.
func (s *server) initGuest(hostname string) error {
	return s.whileAlive(context.Background(), func(ctx context.Context) error {
		switch {
		case s.kind() == guestkind.Workload:
			return s.mailbox.Ping(ctx)
		case hostname != "":
			return s.agent().Renew(ctx, hostname)
		default:
			return s.agent().SetClock(ctx)
		}
	})
}

func (s *server) exec(ctx context.Context, _ *call, request workerrpc.ExecRequest) (response workerrpc.ExecResponse, err error) {
	var stdout, stderr bytes.Buffer
	err = s.whileAlive(ctx, func(ctx context.Context) (err error) {
		response.Result, err = s.mailbox.Exec(ctx, wire.Command{Args: request.Args, Timeout: request.Timeout, Stdout: &stdout, Stderr: &stderr})
		return err
	})
	response.Stdout, response.Stderr = stdout.Bytes(), stderr.Bytes()
	return response, err
}

// connectAgent joins the caller to the agent until either hangs up.
func (s *server) connectAgent(ctx context.Context, c *call, _ workerrpc.Empty) error {
	if s.kind() == guestkind.Workload {
		return errors.New("the workload guest has no agent; boot a Linux image for this")
	}
	// The caller sends nothing before the response, so a read ends only if it has gone.
	dialing, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = c.conn.Read(make([]byte, 1))
		cancel()
	}()
	if err := s.handshakes.ensure(dialing, s.initGuest); err != nil {
		return fmt.Errorf("the guest has not taken its clock and identity: %w; roll it back to another snapshot, or remove it", err)
	}
	agent, err := s.agent().Dial(dialing)
	if err != nil {
		return err
	}
	defer agent.Close()
	if err := c.conn.SetReadDeadline(time.Unix(1, 0)); err != nil {
		return err
	}
	<-dialing.Done()
	if err := errors.Join(c.conn.SetReadDeadline(time.Time{}), c.accept()); err != nil {
		return err
	}
	go func() {
		// A guest that has stopped reading may still have more to say.
		if relay(agent, c.conn) != nil {
			_, _ = io.Copy(io.Discard, c.conn)
		}
		_ = agent.Close() // which ends the copy below
	}()
	return relay(c.conn, agent)
}

// relay is [io.Copy] with a buffer that grows to a whole frame of the agent's once a stream fills it. A short call touches
// little memory, and a long one wakes the guest seldom.
func relay(to io.Writer, from io.Reader) error {
	for buffer := make([]byte, 4<<10); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if n == len(buffer) && n < 256<<10 {
			buffer = make([]byte, 256<<10)
		}
	}
}
