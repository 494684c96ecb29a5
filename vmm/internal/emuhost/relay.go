package emuhost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

// bootTimeout is some hundred times what a start takes on an idle machine.
const bootTimeout = 5 * time.Minute

// Options say what a relay runs and what it offers. Only Dir is required.
type Options struct {
	Dir       string                  // holds the disk image; made if it is missing
	Listeners map[string]net.Listener // their connections go to the listeners of the same names inside; Relay closes them
	Host      hostio.Host             // serves the calls on Inside.Host
	Network   hostio.Network          // serves the calls on Inside.Network
	Settings  []byte                  // becomes Inside.Settings
	Log       io.Writer               // gets Inside.Log, the standard error of programs inside, and the kernel's errors
	Progress  func(string)            // is told of slow steps before the host is up
	Ready     func()                  // is called once the host is up
	Memory    int64                   // in bytes, taken only as it is used; half of the machine's by default
	Seed      string                  // a directory whose content a new disk starts with

	kernel fs.FileInfo // the file behind kernelDrive
}

// Relay boots the emulated host, whose init is this same executable, and relays for it until it has stopped. It returns
// the error of the function that was given to Init, or says how the host failed.
//
// When ctx ends so does that function's, and Relay waits for as long as the function takes. If the host was not up yet,
// Relay returns ctx's error.
func Relay(ctx context.Context, o Options) error {
	defer closeListeners(o.Listeners)
	if o.Log == nil {
		o.Log = io.Discard
	}
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	if o.Ready == nil {
		o.Ready = func() {}
	}
	if err := Check(); err != nil {
		return err
	}
	lock, err := lockDir(o.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	m, err := assemble(ctx, &o)
	if err != nil {
		return err
	}
	o.Progress("starting the emulated host")
	return supervise(ctx, m, &o)
}

// assemble gathers all of a machine but its ports and its console.
func assemble(ctx context.Context, o *Options) (_ *machine, err error) {
	m := &machine{memory: o.Memory, cpus: defaultCPUs()}
	defer func() {
		if err != nil {
			m.closeFiles()
		}
	}()
	if m.memory == 0 {
		if m.memory, err = defaultMemory(); err != nil {
			return nil, err
		}
	}
	kernel, initramfs, err := findPayload(ctx, o.Progress)
	if err != nil {
		return nil, err
	}
	if m.kernel, err = os.Open(kernel); err != nil {
		return nil, err
	}
	if o.kernel, err = m.kernel.Stat(); err != nil {
		return nil, err
	}
	if m.initramfs, err = os.Open(initramfs); err != nil {
		return nil, err
	}
	if m.tscKHz, err = tscFrequency(o.Dir, measureTSC); err != nil {
		return nil, err
	}
	if m.disk, err = openDisk(ctx, o.Dir, o.Seed); err != nil {
		return nil, err
	}
	return m, nil
}

// closeFiles leaves the machine's files to QEMU alone, so that its exit closes the ports and unlocks the disk.
func (m *machine) closeFiles() {
	for _, f := range []*os.File{m.kernel, m.initramfs, m.disk, m.channel, m.log} {
		_ = f.Close() // harmless on a nil file or a closed one
	}
}

// supervise runs the machine and the bridge to it until both have ended.
func supervise(ctx context.Context, m *machine, o *Options) error {
	defer m.closeFiles()
	var channel, log *os.File
	var err error
	if channel, m.channel, err = newPort(); err != nil {
		return err
	}
	defer channel.Close()
	if log, m.log, err = newPort(); err != nil {
		return err
	}
	defer log.Close()
	logTail := &logTail{log: o.Log}
	m.console, o.Log = logTail, logTail

	// Until the host is up nothing runs there that a kill could harm: the disk has a journal.
	booting, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	kill, up := make(chan struct{}), make(chan struct{})
	cancelKill := context.AfterFunc(booting, func() { close(kill) })
	defer cancelKill()

	var (
		tasks  sync.WaitGroup
		server serverResult
	)
	tasks.Go(func() { _, _ = io.Copy(logTail, log) })
	tasks.Go(func() {
		server = runBridge(ctx, channel, o, func() {
			if cancelKill() {
				close(up)
				o.Ready()
			}
		})
	})
	qemuErr := m.run(kill, m.closeFiles)
	tasks.Wait()

	var what string
	switch {
	case isClosed(kill) && ctx.Err() != nil:
		return context.Cause(ctx)
	case isClosed(kill):
		what = fmt.Sprintf("did not come up in %v", bootTimeout)
	case !isClosed(up):
		what = "did not come up"
	case !server.returned:
		what = "crashed"
	case qemuErr != nil:
		what = "failed to power off"
	default:
		return server.err
	}
	if qemuErr != nil {
		what += fmt.Sprintf(" (QEMU: %v)", qemuErr)
	}
	return errors.Join(server.err, errors.New("the emulated host "+what+logTail.tail()))
}
