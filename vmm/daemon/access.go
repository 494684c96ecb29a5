package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/ramify-vmm/ramify/snapshot/repair"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// The listeners' names, in the log and on both sides of the relay.
const (
	unixListener = "unix"
	tcpListener  = "tcp"
	e2bListener  = "e2b"
)

var settingOf = map[string]string{tcpListener: "listen", e2bListener: "e2b"}

// e2bTokenName is the file in the home that holds the token for E2B's API, if the settings give none.
const e2bTokenName = "e2b.token"

// access is how callers on TCP get in.
type access struct {
	// addresses and guards are by the listener's name.
	addresses map[string]string
	guards    map[string]httpapi.Guard
	tls       *tls.Config // may be nil
}

// readAccess checks the settings that open the daemon to others, and reads their files.
func readAccess(cfg settings.Config) (a access, err error) {
	for _, dir := range cfg.AllowPaths {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return a, fmt.Errorf("allow-path: %s is not a directory", dir)
		}
	}
	var guard httpapi.Guard
	switch {
	case (cfg.TLSCert == "") != (cfg.TLSKey == ""):
		return a, errors.New("--tls-cert and --tls-key come together")
	case cfg.Listen == "" && cfg.E2B == "":
		return a, nil
	case cfg.NoAuth && cfg.TokenFile != "":
		return a, errors.New("--no-auth and --token-file contradict each other; set only one, be it by flag, variable or file")
	case cfg.TokenFile != "":
		if guard.Reread, err = rereading(func() ([]byte, error) {
			token, err := api.ReadToken(cfg.TokenFile)
			return httpapi.Digest(token), err
		}); err != nil {
			return a, err
		}
		guard.TokenDigest = guard.Reread()
	case cfg.Listen == "":
	case !cfg.NoAuth:
		return a, errors.New("--listen needs --token-file, or on loopback --no-auth")
	case !onLoopback(cfg.Listen):
		return a, fmt.Errorf("--no-auth needs a loopback address such as 127.0.0.1, and %s is none; give --token-file instead", cfg.Listen)
	}
	if cfg.TLSCert != "" {
		pair, err := rereading(func() (tls.Certificate, error) { return tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey) })
		if err != nil {
			return a, fmt.Errorf("read --tls-cert %s and --tls-key %s: %w", cfg.TLSCert, cfg.TLSKey, err)
		}
		// HTTP/2 has no WebSockets, and the relay passes on plain HTTP/1.1.
		a.tls = &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
		a.tls.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(pair()), nil }
	}
	a.addresses, a.guards = map[string]string{}, map[string]httpapi.Guard{}
	if cfg.E2B != "" {
		a.addresses[e2bListener], a.guards[e2bListener] = literal(cfg.E2B), guard
	}
	if cfg.Listen != "" {
		guard.Loopback, guard.Subdomains = cfg.NoAuth, a.tls == nil && onLoopback(cfg.Listen)
		a.addresses[tcpListener], a.guards[tcpListener] = literal(cfg.Listen), guard
	}
	return a, nil
}

// keepE2BToken gives E2B's listener a token if the daemon has none, since that API always asks for a key.
func (a access) keepE2BToken(home string) error {
	if guard, served := a.guards[e2bListener]; !served || guard.TokenDigest != nil {
		return nil
	}
	path := filepath.Join(home, e2bTokenName)
	if !repair.Exists(path) {
		if err := osutil.WriteFile(path, func(f *os.File) error {
			_, err := f.WriteString(rand.Text() + "\n")
			return cmp.Or(err, f.Chmod(0o600))
		}); err != nil {
			return fmt.Errorf("store the token for --e2b: %w", err)
		}
	}
	token, err := api.ReadToken(path)
	a.guards[e2bListener] = httpapi.Guard{TokenDigest: httpapi.Digest(token)}
	return err
}

// literal keeps a resolver from deciding where localhost is.
func literal(address string) string {
	if host, port, err := net.SplitHostPort(address); err == nil && strings.EqualFold(host, "localhost") {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}

func onLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(literal(address))
	return err == nil && parsed.Addr().IsLoopback()
}

// listen also returns the API's URL. TLS ends here, so its key never enters the emulated host.
func (a access) listen(ctx context.Context, name string) (l net.Listener, url string, err error) {
	if l, err = new(net.ListenConfig).Listen(ctx, "tcp", a.addresses[name]); err != nil {
		return nil, "", fmt.Errorf("%w; choose another address for --%s", err, settingOf[name])
	}
	if a.tls == nil {
		return l, "http://" + l.Addr().String(), nil
	}
	return tls.NewListener(l, a.tls), "https://" + l.Addr().String(), nil
}
