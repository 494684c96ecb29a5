package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// Delegate returns what a daemon needs to pull ref. If the registry has tokens, that is one for pulling from
// this repository, and not the user's login.
func Delegate(ctx context.Context, ref name.Digest) (req api.PullRequest, _ error) {
	req = api.PullRequest{Reference: ref.String(), Insecure: listedInsecure()}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		pem, _ := os.ReadFile(file) // as the standard library does
		req.CA = string(pem)
	}
	if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: ref.RegistryStr()}}); proxy != nil {
		req.Proxy = proxy.String()
	}
	login, err := keychain{}.Resolve(ref.Context())
	if err != nil || login == authn.Anonymous {
		return req, err
	}
	via := transport.NewRetry(usersGuard(remote.DefaultTransport, timeout), transport.WithRetryBackoff(backoff))
	challenge, err := transport.Ping(ctx, ref.Registry, via)
	switch {
	case err != nil:
		return req, err
	case strings.EqualFold(challenge.Scheme, "bearer"):
		token, err := transport.Exchange(ctx, ref.Registry, login, via, []string{ref.Scope(transport.PullScope)}, challenge)
		if err == nil {
			req.Token = cmp.Or(token.AccessToken, token.Token)
			return req, nil
		}
		// A login may itself be a token, which only the registry takes.
		if given, _ := authn.Authorization(ctx, login); given != nil && given.RegistryToken != "" {
			req.Token, err = given.RegistryToken, nil
		}
		return req, err
	case challenge.Scheme != "":
		given, err := authn.Authorization(ctx, login)
		if err == nil {
			req.Username, req.Password = given.Username, given.Password
		}
		return req, err
	}
	return req, nil
}

// A Delegated is a daemon's way to one snapshot in a registry.
type Delegated struct {
	*remote.Puller
	Ref name.Digest
	// Transport is the caller's to close.
	Transport *http.Transport
}

// Accept is the other side of [Delegate]. roots are trusted unless req has its own.
func Accept(ctx context.Context, req api.PullRequest, roots *x509.CertPool, dial func(context.Context, string, string) (net.Conn, error)) (d Delegated, err error) {
	if d.Ref, err = name.NewDigest(req.Reference); err == nil && insecureHosts(req.Insecure).allow(d.Ref.RegistryStr()) {
		d.Ref, err = name.NewDigest(req.Reference, name.Insecure)
	}
	if err != nil {
		return d, err
	}
	if req.CA != "" {
		if roots, err = api.ParseCA([]byte(req.CA)); err != nil {
			return d, err
		}
	}
	d.Transport = &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: Parallel}
	if req.Proxy != "" {
		proxy, err := url.Parse(req.Proxy)
		if err != nil {
			return d, errors.New("the proxy is no URL")
		}
		d.Transport.Proxy = http.ProxyURL(proxy)
	}
	login := authn.Anonymous
	if config := (authn.AuthConfig{RegistryToken: req.Token, Username: req.Username, Password: req.Password}); config != (authn.AuthConfig{}) {
		login = authn.FromConfig(config)
	}
	d.Puller, err = remote.NewPuller(options(ctx, "ramify-daemon", remote.WithAuth(login), guard{d.Transport, timeout, req.Insecure})...)
	return d, err
}

// IsUnauthorized reports whether a registry wants a login, or another one.
func IsUnauthorized(err error) bool {
	response, ok := errors.AsType[*transport.Error](err)
	return ok && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
}

// Explain is the function of that name for a daemon, which has no Docker credentials of its own.
func (d Delegated) Explain(err error) error {
	if IsUnauthorized(err) {
		return fmt.Errorf("the daemon's login to %s has expired", d.Ref.RegistryStr())
	}
	return Explain(d.Ref, err)
}
