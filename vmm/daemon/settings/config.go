// Package settings reads the daemon's settings from flags, variables and the settings
// file. Only [Config.Home] is promised to other programs.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// HostAuto leaves the kind of host to the daemon.
const HostAuto = "auto"

// Config holds a daemon's settings. Only Home is required.
type Config struct {
	Home string
	// SnapshotRoot moves the store out of the home, which remembers it.
	SnapshotRoot string
	// Host is "kvm", "emulated" or "auto", the default: the kind of host that the
	// home has, and for a new home KVM if it runs Linux.
	Host string
	// DefaultImage is what a request that names no image boots; by default busybox.
	DefaultImage string
	// BootTimeout is how long a guest may take to respond. The default is a
	// minute, and five on the emulated host.
	BootTimeout time.Duration
	// UnstoredBudget is the memory that untagged branches may hold before they
	// wait for the disk. The default is an eighth of the host's.
	UnstoredBudget int64
	// MaxSandboxes is how many VMs there may be; by default 4096.
	MaxSandboxes int
	// QueueTimeout is how long a create waits for a full pool; by default 30 s.
	QueueTimeout time.Duration
	// HistoryLimit is how many past sandboxes and snapshots are remembered; by default 10,000.
	HistoryLimit int

	// Listen is a TCP address that the API is also served on. It needs a
	// TokenFile, or on loopback NoAuth.
	Listen    string
	TokenFile string
	NoAuth    bool
	// TLSCert and TLSKey are PEM files, and come together.
	TLSCert, TLSKey string
	// E2B is a TCP address that E2B's API is served on, with the same token and TLS.
	E2B string
	// E2BPublicPorts lets callers reach a guest's ports there without a token, though that is not on loopback.
	E2BPublicPorts bool
	// AllowPaths are the directories whose files a request may name, and which one over TCP may mount.
	AllowPaths []string
	// LoopbackOnly keeps guests and their published ports to this machine's
	// loopback, and resolves no name for them, whatever their rules say.
	LoopbackOnly bool
	// SuspendOnExit has a signal suspend the VMs, where they would otherwise run on without a daemon.
	SuspendOnExit bool
	// Unconfined leaves workers all of their user's rights. It is for profiling them,
	// and for a kernel without seccomp.
	Unconfined bool

	// Notify receives notices and slow steps while the daemon starts or stops.
	Notify func(string) `json:"-"`
	// Output, unless nil, gets the variables for E2B's SDKs once the daemon is ready.
	Output io.Writer `json:"-"`
	// Log gets a copy of the daemon's log.
	Log io.Writer `json:"-"`
	// LogJSON makes the log's lines JSON objects.
	LogJSON  bool
	LogLevel slog.Level
}

// Resolve checks the settings and makes their paths absolute.
func (c Config) Resolve() (_ Config, err error) {
	c.Host = cmp.Or(strings.ToLower(strings.TrimSpace(c.Host)), HostAuto)
	switch {
	case c.Host != HostAuto && c.Host != api.HostKVM && c.Host != api.HostEmulated:
		return c, fmt.Errorf("the kind of host (RAMIFY_HOST or --host) is %q, and must be auto, kvm or emulated", c.Host)
	case c.Home == "":
		return c, errors.New("the daemon needs a home")
	case c.BootTimeout < 0 || c.UnstoredBudget < 0 || c.MaxSandboxes < 0 || c.QueueTimeout < 0 || c.HistoryLimit < 0:
		return c, errors.New("no timeout, budget or limit of the daemon may be negative")
	}
	if c.Notify == nil {
		c.Notify = func(string) {}
	}
	paths := []*string{&c.Home, &c.SnapshotRoot, &c.TokenFile, &c.TLSCert, &c.TLSKey}
	c.AllowPaths = slices.Clone(c.AllowPaths)
	for i := range c.AllowPaths {
		paths = append(paths, &c.AllowPaths[i])
	}
	for _, path := range paths {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return c, err
			}
		}
	}
	return c, nil
}
