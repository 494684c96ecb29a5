// Package client is the Go client of ramify's daemon. Cancelling a call's
// context cancels the request in the daemon too. An error from the daemon is an [*api.Error].
//
// Wherever a VM is named, its name, its id or a unique prefix of its id will do.
// The directory example holds a whole program.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

const (
	connectTimeout = 30 * time.Second
	// idleConnections lets concurrent callers keep their connections.
	idleConnections = 64
	// idleTimeout is below the daemon's own, so that a request is not sent on a
	// connection which the daemon is closing: none but a GET may be repeated.
	idleTimeout = 20 * time.Second
)

// A Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	// Progress, if set before the first call, is told what long requests are doing.
	Progress func(api.Progress)
	// MaxCopyBytes bounds what one [Client.Copy] or sync writes on this machine, counting 4 KiB for each
	// entry. The default is 64 GiB.
	MaxCopyBytes int64

	http   *http.Client
	origin string      // the start of each URL
	header http.Header // sent with each request
	peer   string      // names the daemon in errors
}

// DefaultSocket returns the socket that the command line uses: the one in RAMIFY_HOME,
// or in the default home. It starts no daemon; any command such as `ramify ls` does.
func DefaultSocket() (string, error) {
	dir, err := home.Default()
	if err != nil {
		return "", err
	}
	return home.Socket(dir), nil
}

// New returns a client of the daemon at a Unix socket. It does not connect yet.
func New(socket string) *Client {
	return &Client{
		http: newHTTP(nil, func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, socket)
		}),
		origin: "http://ramify", // the socket is dialled whatever the URL says
		header: http.Header{},
		peer:   "the daemon (daemon.log in its home may say why)",
	}
}

// A Remote is a daemon that listens on TCP.
type Remote struct {
	// URL is http://HOST:PORT or https://HOST:PORT. A path may follow, for a
	// daemon behind a reverse proxy. HOST:PORT alone means http, or https if
	// there are Roots.
	URL string
	// Token may be empty for a daemon that asks for none. White space and a byte
	// order mark around it are dropped, so the text of a token file will do.
	Token string
	// Roots, if set, are trusted in place of the system's authorities.
	Roots *x509.CertPool
}

// NewRemote returns a client of a daemon on TCP. It does not connect yet.
func NewRemote(r Remote) (*Client, error) {
	origin, err := r.origin()
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	if token := strings.TrimSpace(strings.TrimPrefix(r.Token, "\ufeff")); strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the token must be one line of text")
	} else if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	dialer := &net.Dialer{Timeout: connectTimeout}
	return &Client{
		http:   newHTTP(&tls.Config{RootCAs: r.Roots}, dialer.DialContext),
		origin: origin, header: header, peer: "the daemon at " + origin,
	}, nil
}

// origin never quotes the URL, which may hold a secret.
func (r Remote) origin() (string, error) {
	text := strings.TrimSpace(r.URL)
	switch {
	case strings.Contains(text, "://"):
	case r.Roots != nil:
		text = "https://" + text
	default:
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", errors.New("the daemon's URL must be http://HOST:PORT or https://HOST:PORT")
	case u.User != nil || strings.ContainsAny(text, "?#"):
		return "", errors.New("the daemon's URL must hold no user and no query; give the token apart from it")
	case u.Scheme == "http" && r.Roots != nil:
		return "", errors.New("a certificate to trust was given, so the daemon's URL must start with https://")
	}
	return strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/"+api.Version), nil
}

func newHTTP(secure *tls.Config, dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Client {
	return &http.Client{
		// A redirect could lead the token elsewhere, or run a command twice.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:           dial,
			TLSClientConfig:       secure,
			TLSHandshakeTimeout:   connectTimeout,
			MaxIdleConnsPerHost:   idleConnections,
			IdleConnTimeout:       idleTimeout,
			WriteBufferSize:       64 << 10, // holds a chunk of an upload with its framing, which else takes three writes
			DisableCompression:    true,
			ExpectContinueTimeout: time.Minute,
		},
	}
}

// Close closes the connections that are not in use. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }
