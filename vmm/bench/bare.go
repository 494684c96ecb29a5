package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/loader"
)

// A bareVM is KVM's objects for a machine with one vCPU, with nothing of package vmm around them.
type bareVM struct {
	mem  *dirtylog.Memory
	cpus *cpu.Group
	undo []func() error // what close does, last first
}

func newBareVM(system *kvm.System, memory int64) (_ *bareVM, err error) {
	b := new(bareVM)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.close())
		}
	}()
	if b.mem, err = dirtylog.NewMemory(memory); err != nil {
		return nil, err
	}
	b.undo = append(b.undo, b.mem.Close)
	vm, err := system.CreateVM()
	if err != nil {
		return nil, err
	}
	b.undo = append(b.undo, vm.Close)
	detach, err := b.mem.Attach(vm, dirtylog.Bitmap())
	if err != nil {
		return nil, err
	}
	b.undo = append(b.undo, detach)
	if b.cpus, err = cpu.New(system, vm, 1); err != nil {
		return nil, err
	}
	b.undo = append(b.undo, b.cpus.Close)
	return b, nil
}

func (b *bareVM) close() (err error) {
	for _, undo := range slices.Backward(b.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// tscFrequency returns, in kHz, how fast a guest's counter ticks on this host.
func tscFrequency() (uint32, error) {
	system, err := kvm.Open()
	if err != nil {
		return 0, err
	}
	defer system.Close()
	b, err := newBareVM(system, mib)
	if err != nil {
		return 0, err
	}
	khz, err := b.cpus.VCPUs[0].TSCKHz()
	return khz, errors.Join(err, b.close())
}

// A spinner is a bareVM that runs the spinning workload guest, in the least loop that can stop it.
type spinner struct {
	*bareVM
	mailbox
	pid, thread int

	job      atomic.Pointer[func()]
	returned chan time.Time // when the vCPU went back after a job
	ending   atomic.Bool
	running  sync.WaitGroup
	// life ends with the vCPU's thread, and has the cause.
	life context.Context
}

// newBareGuest loads the spinning workload guest.
func newBareGuest(system *kvm.System, memory int64) (*bareVM, error) {
	program, err := workload.Build(workload.Spec{Kind: workload.Spin}, memory)
	if err != nil {
		return nil, err
	}
	b, err := newBareVM(system, memory)
	if err != nil {
		return nil, err
	}
	entry, err := loader.Load(b.mem, loader.Options{Kernel: io.NewSectionReader(bytes.NewReader(program), 0, int64(len(program)))})
	if err == nil {
		err = b.cpus.Reset("", entry.Apply)
	}
	if err != nil {
		return nil, errors.Join(err, b.close())
	}

	return b, nil
}

// runOnce runs the guest until its next exit, or a signal.
func (b *bareVM) runOnce(ctx context.Context, device vmm.Device) error {
	exit, err := b.cpus.VCPUs[0].Run()
	switch exit := exit.(type) {
	case *kvm.MMIOExit:
		device.Access(ctx, exit.Addr-workload.DeviceAddr, exit.Data, exit.Write)
	case *kvm.IOExit, nil: // the guest's greeting
	default:
		return fmt.Errorf("the bare guest has stopped: %v", exit)
	}
	return err
}

func newSpinner(ctx context.Context, system *kvm.System, memory int64) (*spinner, error) {
	b, err := newBareGuest(system, memory)
	if err != nil {
		return nil, err
	}
	s := &spinner{bareVM: b, mailbox: mailbox{workload.NewDevice(b.mem)}, pid: os.Getpid(), returned: make(chan time.Time, 1)}
	life, end := context.WithCancelCause(ctx)
	s.life = life
	started := make(chan struct{})
	s.running.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		s.thread = unix.Gettid()
		close(started)
		end(s.run())
	})
	<-started
	s.undo = append(s.undo, func() error {
		s.ending.Store(true)
		s.kick()
		s.running.Wait()
		return nil
	})
	return s, nil
}

func (s *spinner) run() error {
	for {
		if err := s.runOnce(s.life, s.Device); errors.Is(err, unix.EINTR) {
			s.cpus.VCPUs[0].SetImmediateExit(false)
			if job := s.job.Swap(nil); job != nil {
				(*job)()
				s.returned <- time.Now()
			}
			if s.ending.Load() {
				return nil
			}
		} else if err != nil {
			return err
		}
	}
}

func (s *spinner) kick() {
	s.cpus.VCPUs[0].SetImmediateExit(true)
	_ = unix.Tgkill(s.pid, s.thread, unix.SIGURG) // fails only if the thread has ended
}

// stop has the vCPU's own thread do a job, and returns the time from the kick until it goes back.
func (s *spinner) stop(job func() error) (time.Duration, error) {
	var err error
	s.job.Store(new(func() { err = job() }))
	start := time.Now()
	s.kick()
	select {
	case end := <-s.returned:
		return end.Sub(start), err
	case <-s.life.Done():
		return 0, context.Cause(s.life)
	}
}

// whileStopped keeps the guest off the CPUs while do runs.
func (s *spinner) whileStopped(do func() error) error {
	_, err := s.stop(func() error {
		// On this thread, do's own machines would share it with the vCPU.
		done := make(chan error)
		go func() { done <- do() }()
		return <-done
	})
	return err
}
