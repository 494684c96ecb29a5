package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
)

// A Setting is one row of the table that flags, variables and the settings
// file all go by.
type Setting struct {
	// Name is the flag without its dashes, and the key in the file.
	Name string
	// Kind names the value in a usage text. It is empty for a switch.
	Kind string
	Help string
	// List says that the setting takes several values.
	List bool

	set func(c *Config, text string) error
}

const (
	kindFile = "FILE"
	kindDir  = "DIR"

	// fileSetting names the settings file, and so cannot stand in it.
	fileSetting = "config"
	fileName    = "ramify.toml"
)

var table = []Setting{
	{Name: fileSetting, Kind: kindFile, Help: "the settings file; by default ramify.toml in the home, if there is one",
		set: func(*Config, string) error { return nil }},
	{Name: "host", Kind: "KIND", Help: "where VMs run: auto (the default), kvm or emulated",
		set: into(func(c *Config) *string { return &c.Host }, oneOf(HostAuto, api.HostKVM, api.HostEmulated))},
	{Name: "snapshot-root", Kind: kindDir, Help: "where the store is kept; the home remembers it",
		set: into(func(c *Config) *string { return &c.SnapshotRoot }, filepath.Abs)},
	{Name: "default-image", Kind: "IMAGE", Help: "what a request that names no image boots; by default busybox",
		set: into(func(c *Config) *string { return &c.DefaultImage }, func(name string) (string, error) { return name, nil })},
	{Name: "boot-timeout", Kind: "TIME", Help: "how long a guest may take to respond; by default 1m, or 5m when emulated",
		set: into(func(c *Config) *time.Duration { return &c.BootTimeout }, ParseDuration)},
	{Name: "unstored-budget", Kind: "SIZE", Help: "memory that untagged branches may hold before they are written to disk; by default an eighth of the host's",
		set: into(func(c *Config) *int64 { return &c.UnstoredBudget }, size.Parse)},
	{Name: "max-sandboxes", Kind: "N", Help: "how many VMs there may be; by default 4096",
		set: into(func(c *Config) *int { return &c.MaxSandboxes }, parseCount)},
	{Name: "queue-timeout", Kind: "TIME", Help: "how long a create waits for a full pool; by default 30s",
		set: into(func(c *Config) *time.Duration { return &c.QueueTimeout }, ParseDuration)},
	{Name: "history-limit", Kind: "N", Help: "how many past sandboxes and snapshots are remembered; by default 10000",
		set: into(func(c *Config) *int { return &c.HistoryLimit }, parseCount)},
	{Name: "listen", Kind: "ADDR", Help: "also serve the API on this TCP address, such as 127.0.0.1:8889",
		set: into(func(c *Config) *string { return &c.Listen }, parseAddress)},
	{Name: "token-file", Kind: kindFile, Help: "the file with the bearer token that callers on TCP must give",
		set: into(func(c *Config) *string { return &c.TokenFile }, filepath.Abs)},
	{Name: "no-auth", Help: "ask for no token on TCP, which must then be on loopback",
		set: into(func(c *Config) *bool { return &c.NoAuth }, parseSwitch)},
	{Name: "tls-cert", Kind: kindFile, Help: "serve TLS on TCP with this PEM certificate chain",
		set: into(func(c *Config) *string { return &c.TLSCert }, filepath.Abs)},
	{Name: "tls-key", Kind: kindFile, Help: "the PEM key of that certificate",
		set: into(func(c *Config) *string { return &c.TLSKey }, filepath.Abs)},
	{Name: "e2b", Kind: "ADDR", Help: "serve E2B's API on this TCP address, such as 127.0.0.1:3000, and print the variables for its SDKs",
		set: into(func(c *Config) *string { return &c.E2B }, parseAddress)},
	{Name: "e2b-public-ports", Help: "let anyone who knows a sandbox's address reach its ports, though --e2b is not on loopback",
		set: into(func(c *Config) *bool { return &c.E2BPublicPorts }, parseSwitch)},
	{Name: "allow-path", Kind: kindDir, List: true, Help: "let requests name the files in this directory, and mount it over TCP; may be repeated",
		set: func(c *Config, text string) error {
			dir, err := filepath.Abs(text)
			c.AllowPaths = append(c.AllowPaths, dir)
			return err
		}},
	{Name: "loopback-only", Help: "keep guests and their ports to this machine's loopback and resolve no name for them, whatever their rules say",
		set: into(func(c *Config) *bool { return &c.LoopbackOnly }, parseSwitch)},
	{Name: "suspend-on-exit", Help: "suspend the VMs at SIGTERM or SIGINT, as a container needs, instead of leaving them to the next daemon",
		set: into(func(c *Config) *bool { return &c.SuspendOnExit }, parseSwitch)},
	{Name: "unconfined", Help: "run workers with all of your privileges, as a profiler may need; only for guests and snapshots that you trust",
		set: into(func(c *Config) *bool { return &c.Unconfined }, parseSwitch)},
	{Name: "log-format", Kind: "FORMAT", Help: "text (the default) or json",
		set: into(func(c *Config) *bool { return &c.LogJSON }, func(text string) (bool, error) {
			format, err := oneOf("text", "json")(text)
			return format == "json", err
		})},
	{Name: "log-level", Kind: "LEVEL", Help: "debug, which adds a line for every request, info (the default), warn or error",
		set: func(c *Config, text string) error {
			level, err := oneOf("debug", "info", "warn", "error")(text)
			if err != nil {
				return err
			}
			return c.LogLevel.UnmarshalText([]byte(level))
		}},
}

// All lists what [Load] reads. Each Help ends with the setting's variable.
func All() []Setting {
	all := slices.Clone(table)
	for i, s := range all {
		all[i].Help += " (" + s.variable() + ")"
	}
	return all
}

func (s Setting) variable() string {
	return "RAMIFY_" + strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_"))
}

func (s Setting) isPath() bool { return s.Kind == kindFile || s.Kind == kindDir }

// A source is one place's values for a setting.
type source struct {
	where string
	texts []string
	// dir is what relative paths start from, if not the working directory.
	dir string
}

// Load makes a Config. Each setting comes from the first of these that has it:
// flags, which maps names to the values given; its variable; the settings file.
// The home is RAMIFY_HOME, by default in the XDG data directory.
func Load(flags map[string][]string) (cfg Config, err error) {
	if cfg.Home, err = home.Default(); err != nil {
		return cfg, err
	}
	path, required := filepath.Join(cfg.Home, fileName), false
	if named, ok := table[0].given(flags); ok {
		path, required = named.texts[len(named.texts)-1], true
	}
	file, err := readSettings(path, required)
	if err != nil {
		return cfg, err
	}
	var errs []error
	for _, s := range table {
		from, ok := s.given(flags)
		if !ok {
			from = file[s.Name]
		}
		errs = append(errs, s.apply(&cfg, from))
	}
	return cfg, errors.Join(errs...)
}

// given returns the setting's flag, or else its variable.
func (s Setting) given(flags map[string][]string) (source, bool) {
	if texts := flags[s.Name]; len(texts) > 0 {
		return source{where: "--" + s.Name, texts: texts}, true
	}
	text := os.Getenv(s.variable())
	from := source{where: s.variable(), texts: []string{text}}
	if s.List {
		from.texts = strings.FieldsFunc(text, func(r rune) bool { return r == os.PathListSeparator })
	}
	return from, text != ""
}

func (s Setting) apply(c *Config, from source) error {
	for _, text := range from.texts {
		if strings.TrimSpace(text) == "" {
			return fmt.Errorf("%s must not be empty", from.where)
		}
		if s.isPath() {
			text = from.path(text)
		}
		if err := s.set(c, text); err != nil {
			return fmt.Errorf("%s: %w", from.where, err)
		}
	}
	return nil
}

// path does for a path what no shell has done if it comes from a file or follows a "=".
func (from source) path(text string) string {
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		if user, err := os.UserHomeDir(); err == nil {
			return filepath.Join(user, rest)
		}
	}
	if from.dir == "" || filepath.IsAbs(text) {
		return text
	}
	return filepath.Join(from.dir, text)
}

func into[T any](field func(*Config) *T, parse func(string) (T, error)) func(*Config, string) error {
	return func(c *Config, text string) (err error) {
		*field(c), err = parse(text)
		return err
	}
}
