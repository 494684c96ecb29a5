// Package daemon runs ramify's daemon, starts one when a command needs it, and
// stops it. All else goes through package client.
//
// A daemon has a home, which holds its socket, its log, the records of its VMs
// and by default the store. No two daemons share one.
package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

// Config holds a daemon's settings. Only Home is required.
type Config struct {
	Home string
	// SnapshotRoot moves the store out of the home, which remembers it.
	SnapshotRoot string
	// Host is "kvm", "emulated" or "auto", the default: the kind of host that the
	// home has, and for a new home KVM if it runs Linux.
	Host string
	// BootTimeout is how long a guest may take to answer. The default is a
	// minute, and five on the emulated host.
	BootTimeout time.Duration
	// UnstoredBudget is the memory that untagged branches may hold before they
	// wait for the disk. The default is an eighth of the host's.
	UnstoredBudget int64

	// Notify hears of notices and slow steps while the daemon starts or stops.
	Notify func(string) `json:"-"`
	// Log gets a copy of the daemon's log.
	Log io.Writer `json:"-"`
	// LogJSON makes the log's lines JSON objects.
	LogJSON bool
}

// ConfigFromEnv reads RAMIFY_HOME, whose default is in the XDG data folder,
// RAMIFY_SNAPSHOT_ROOT, RAMIFY_HOST, RAMIFY_BOOT_TIMEOUT and RAMIFY_UNSTORED_BUDGET.
func ConfigFromEnv() (cfg Config, err error) {
	cfg = Config{Home: os.Getenv("RAMIFY_HOME"), SnapshotRoot: os.Getenv("RAMIFY_SNAPSHOT_ROOT"), Host: os.Getenv("RAMIFY_HOST")}
	if cfg.Home == "" {
		data := os.Getenv("XDG_DATA_HOME")
		if !filepath.IsAbs(data) { // the XDG specification says to ignore such a value
			user, err := os.UserHomeDir()
			if err != nil {
				return cfg, fmt.Errorf("set RAMIFY_HOME, since %w", err)
			}
			data = filepath.Join(user, ".local", "share")
		}
		cfg.Home = filepath.Join(data, "ramify")
	}
	return cfg, errors.Join(
		fromEnv("RAMIFY_BOOT_TIMEOUT", &cfg.BootTimeout, ParseDuration),
		fromEnv("RAMIFY_UNSTORED_BUDGET", &cfg.UnstoredBudget, size.Parse))
}

func fromEnv[T any](name string, value *T, parse func(string) (T, error)) (err error) {
	if text := os.Getenv(name); text != "" {
		if *value, err = parse(text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// ParseDuration reads a time of more than zero, such as "30s" or "1h30m". A
// bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	full := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(full, 64); err == nil {
		full += "s"
	}
	d, err := time.ParseDuration(full)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a time of more than zero, such as 30s or 5m", text)
	}
	return d, nil
}

// resolved checks the settings and frees them from the working folder.
func (c Config) resolved() (_ Config, err error) {
	c.Host = cmp.Or(strings.ToLower(strings.TrimSpace(c.Host)), doctor.Auto)
	switch {
	case c.Host != doctor.Auto && c.Host != doctor.KVM && c.Host != doctor.Emulated:
		return c, fmt.Errorf("the kind of host (RAMIFY_HOST or --host) is %q, and must be auto, kvm or emulated", c.Host)
	case c.Home == "":
		return c, errors.New("the daemon needs a home")
	case c.BootTimeout < 0 || c.UnstoredBudget < 0:
		return c, errors.New("the boot timeout and the unstored budget must not be negative")
	}
	if c.Notify == nil {
		c.Notify = func(string) {}
	}
	if c.SnapshotRoot != "" {
		if c.SnapshotRoot, err = filepath.Abs(c.SnapshotRoot); err != nil {
			return c, err
		}
	}
	c.Home, err = filepath.Abs(c.Home)
	return c, err
}

// Version returns the version of the running program.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
