package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/kvm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/e2b"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/doctor"
	"github.com/ramify-vmm/ramify/vmm/internal/accept"
	"github.com/ramify-vmm/ramify/vmm/internal/cgroup"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
)

var defaultBootTimeout = map[string]time.Duration{doctor.KVM: time.Minute, doctor.Emulated: 5 * time.Minute}

// serve runs the daemon until a client shuts it down or ctx ends. In that case
// its VMs run on for the next daemon, except in a container or on the emulated
// host, which they cannot outlive: there they are suspended.
func serve(ctx context.Context, cfg settings.Config, ready func()) (err error) {
	if cfg, err = cfg.Resolve(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tcp, err := readAccess(cfg)
	if err != nil {
		return err
	}
	// Once before anything is made, so that an error changes nothing, and once
	// more when no other daemon can change the home.
	if _, err := plan(ctx, cfg); err != nil {
		return err
	}
	lock, err := lockHome(ctx, cfg.Home, cfg.Notify)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.release()) }()
	s, err := plan(ctx, cfg)
	if err != nil {
		return err
	}
	if s.Status.Host == doctor.Emulated && cfg.Host == doctor.Auto {
		cfg.Notify("using the emulated host, which is slower: " + s.Status.HostReason)
	}

	if err := repairHome(cfg.Home, s.found, s.Meta, lock.repairs); err != nil {
		return fmt.Errorf("make the store: %w", err)
	}
	logs, err := openLog(filepath.Join(cfg.Home, logName), cfg.Log)
	if err != nil {
		return err
	}
	defer logs.Close()
	log := newLogger(logs, cfg.LogJSON, slog.LevelInfo) // at any level, the log says when a daemon ran
	defer func() { log.Info("the daemon has ended", "error", err) }()
	l, err := lock.listen(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	s.Status.Warnings = lock.repairs.Warnings()
	here := environment{
		dir: cfg.Home, store: s.Status.SnapshotRoot, host: hostio.Local(cfg.AllowPaths),
		listeners: map[string]net.Listener{unixListener: accept.Retrying(l)}, log: logs, network: hostio.LocalNetwork(),
		suspendAtExit: cfg.SuspendOnExit,
	}
	if cfg.LoopbackOnly {
		here.network = hostio.LoopbackOnly(here.network)
	}
	facts := []any{"pid", os.Getpid(), "host", s.Status.Host, "socket", filepath.Join(cfg.Home, home.SocketName)}
	if err := tcp.keepE2BToken(cfg.Home); err != nil {
		return err
	}
	urls := map[string]string{}
	for name := range tcp.addresses {
		l, url, err := tcp.listen(ctx, name)
		if err != nil {
			return err
		}
		defer l.Close()
		here.listeners[name], urls[name], facts = accept.Retrying(l), url, append(facts, settingOf[name], url)
		s.Ports = append(s.Ports, l.Addr().(*net.TCPAddr).AddrPort().Port())
		if tcp.tls == nil && !onLoopback(l.Addr().String()) {
			log.Warn("without --tls-cert, the token crosses the network in the clear", settingOf[name], url)
		}
	}
	s.Guards, s.Status.Listen, s.Status.E2B = tcp.guards, urls[tcpListener], urls[e2bListener]
	here.ready = func() error {
		if err := errors.Join(updateMeta(cfg.Home, s.found, s.Meta), ctx.Err()); err != nil {
			return err
		}
		if err := lock.publish(); err != nil {
			return err
		}
		// From a signal on, commands wait for the next daemon instead of reaching this one.
		context.AfterFunc(ctx, func() { _ = lock.retract() }) // release reports its error
		log.Info("the daemon is ready", facts...)
		if cfg.Output != nil && s.Status.E2B != "" {
			fmt.Fprint(cfg.Output, e2b.Variables(s.Status.E2B, s.Guards[e2bListener]))
		}
		ready()
		return nil
	}

	if s.Status.Host == doctor.Emulated {
		return relay(ctx, s, here, lock.path(draftSocket), cfg.Notify)
	}
	return s.run(ctx, here)
}

// startup is the settings with every choice made. It travels into the emulated host.
type startup struct {
	settings.Config
	Meta    home.Meta
	found   home.Meta // as the home had it
	Status  api.Status
	NoLinux string
	Ports   []uint16 // of the TCP listeners
	// Guards has no entry for the socket, which only its owner can open.
	Guards map[string]httpapi.Guard
}

// plan checks the settings against the home and the machine. It changes nothing.
func plan(ctx context.Context, cfg settings.Config) (s startup, err error) {
	meta, err := readMeta(cfg.Home)
	if err != nil {
		return s, err
	}
	if err := meta.CheckHost(cfg.Home, cfg.Host); err != nil {
		return s, err
	}
	found := meta
	if meta.Unreadable != nil {
		if meta.SnapshotRoot = cmp.Or(cfg.SnapshotRoot, meta.SnapshotRoot); cfg.Host == doctor.Auto {
			meta.Host = guessHost(cfg.Home, meta)
		}
	}
	if meta.MovesStore(cfg.Home, cfg.SnapshotRoot) {
		if running := record.CountRunning(cfg.Home); running > 0 {
			return s, fmt.Errorf("%d VMs still need the store at %s; shut them down before moving it", running, meta.StoreDir(cfg.Home))
		}
		meta.SnapshotRoot = cfg.SnapshotRoot
	}
	if err := cmp.Or(checkPrivate("home", cfg.Home), checkPrivate("store", meta.StoreDir(cfg.Home))); err != nil {
		return s, err
	}
	if cfg.DefaultImage != "" {
		if cfg.DefaultImage, err = images.NormalizeName(cfg.DefaultImage); err != nil {
			return s, fmt.Errorf("default-image: %w", err)
		}
	}
	if _, err := program.Find(program.Worker); err != nil {
		return s, err
	}

	kind, why, err := doctor.Choose(ctx, cmp.Or(meta.Host, cfg.Host))
	if meta.Host != "" && cfg.Host == doctor.Auto {
		why = "this home was made for it"
		if err != nil {
			err = fmt.Errorf("the home %s belongs to the %s host: %w", cfg.Home, meta.Host, err)
		}
	}
	if err != nil {
		return s, err
	}
	meta.Host = kind
	cfg.BootTimeout = cmp.Or(cfg.BootTimeout, defaultBootTimeout[kind])
	s = startup{
		Config: cfg, Meta: meta, found: found,
		Status: api.Status{Version: program.Version(), PID: os.Getpid(), Home: cfg.Home, SnapshotRoot: meta.StoreDir(cfg.Home), Host: kind, HostReason: why},
	}
	if kind == doctor.KVM {
		if err := doctor.RunsLinux(ctx); err != nil {
			s.NoLinux = err.Error() + " (the emulated host needs a RAMIFY_HOME of its own)"
		}
	}
	s.Status.RunsLinux = s.NoLinux == ""
	return s, ctx.Err()
}

// An environment is where the services and the API run: this machine or the emulated host.
type environment struct {
	dir, store string
	host       hostio.Host
	network    hostio.Network
	listeners  map[string]net.Listener
	log        io.Writer
	ready      func() error
	outerFree  func(context.Context) (int64, error) // set on the emulated host
	// suspendAtExit is set where VMs cannot outlive the daemon.
	suspendAtExit bool
}

func (s startup) run(ctx context.Context, p environment) (err error) {
	if cpu.Software() {
		program.RelaxSysmon(time.Millisecond) // no more, since it is what frees the processor of a call that blocks
	}
	worker, err := program.Find(program.Worker)
	if err != nil {
		return err
	}
	log, counts := newLogger(p.log, s.LogJSON, s.LogLevel), metrics.New(s.Status.Version)
	s.Status.Protections = doctor.Protections(!s.Unconfined)
	if system, err := kvm.Open(); err == nil {
		offer := cpu.Offered(system)
		s.Status.CPUVendor, s.Status.CPUFeatures, s.Status.CPUBaselines = offer.Vendor, offer.Features, offer.Baselines
		_ = system.Close() // it was only asked
	}
	if s.Unconfined {
		log.Warn("workers are not confined; run only guests and snapshots that you trust")
	}
	cfg := serviceConfig{
		startup: s, dir: p.dir, storeDir: p.store, workerProgram: worker, host: p.host, network: p.network, outerFree: p.outerFree, log: log,
		subscribers: []func(context.Context, events.Event){audit(newLogger(p.log, s.LogJSON, slog.LevelInfo)), counts.Observe},
	}
	cfg.cgroups, cfg.noCgroups = cgroup.Find()
	all, err := openServices(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, all.close()) }()
	for _, warning := range all.warnings() {
		log.Warn(warning)
	}
	if err := p.ready(); err != nil {
		return err
	}

	err = all.serveAPI(ctx, counts, p.listeners)
	if p.suspendAtExit {
		// Unavailable means that a client's shutdown has already done this.
		if _, failure := all.vms.Shutdown(context.WithoutCancel(ctx), api.ShutdownRequest{}, nil); !errors.Is(failure, errs.ErrUnavailable) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
