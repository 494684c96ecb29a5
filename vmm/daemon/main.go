package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/daemon/control"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/internal/emuhost"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
	"github.com/ramify-vmm/ramify/vmm/internal/subprocess"
)

// Main does what the process was started for: by package control, or by the emulated host.
// A daemon in the foreground gives its notices to notify.
func Main(ctx context.Context, notify func(string)) error {
	if emuhost.IsInit() {
		return emuhost.Init(serveInside)
	}
	if !subprocess.HasRequest() {
		return errors.New("this program is started by ramify; `ramify serve` runs it in the foreground")
	}
	var req control.Request
	if err := subprocess.TakeRequest(&req); err != nil {
		return err
	}
	cfg := req.Config
	if req.Action == control.Foreground {
		cfg.Notify, cfg.Output, cfg.Log = notify, os.Stdout, os.Stderr
		return serve(ctx, cfg, func() {})
	}

	closeInherited()
	starter := subprocess.Reporter[control.Result]{To: os.Stdout}
	cfg.Notify = func(text string) { starter.Progress(text, 0, 0) }
	// The command may have gone, and then the daemon serves the next one.
	report := func(r control.Result) { _ = starter.Result(r) }
	var err error
	switch req.Action {
	case control.Detach:
		err = serve(ctx, cfg, func() {
			logCrashes(cfg.Home)
			report(control.Result{})
		})
	case control.WaitAndInspect:
		if err = awaitIdleHome(ctx, cfg); err == nil {
			report(inspect(cfg.Home))
		}
	case control.Inspect:
		report(inspect(cfg.Home))
	}
	if errors.Is(err, errTaken) {
		report(control.Result{})
		return nil
	}
	if err != nil {
		_ = starter.Fail(err)
	}
	return err
}

// awaitIdleHome waits for a daemon that is starting or ending, and fails if one runs, even without its socket.
func awaitIdleHome(ctx context.Context, cfg settings.Config) error {
	if !repair.Exists(filepath.Join(cfg.Home, lockName)) {
		return nil
	}
	lock, err := lockHome(ctx, cfg.Home, cfg.Notify)
	if err != nil {
		return err
	}
	return lock.release()
}

func inspect(dir string) control.Result {
	meta, _ := home.ReadMeta(dir) // without it the store is looked for in the home
	return control.Result{RunningVMs: max(record.CountRunning(dir), len(workerclient.Find(meta.StoreDir(dir))))}
}

// closeInherited closes what the starting command was itself handed, such as a
// lock or a pipe whose reader would wait for the daemon's end. All that this
// process opened is marked close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc the socket fails next, and says so
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= unix.Stderr {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd) // nothing was written
		}
	}
}

// logCrashes does what it can for a process that has no standard error.
func logCrashes(dir string) {
	if f, err := os.OpenFile(filepath.Join(dir, logName), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		defer f.Close()
		_ = debug.SetCrashOutput(f, debug.CrashOptions{})
	}
}
