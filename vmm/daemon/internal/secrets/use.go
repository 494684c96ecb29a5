package secrets

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/proxy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// maxInserted bounds the values in one request, whose placeholders may be many and much shorter.
const maxInserted = 64 << 10

var placeholders = regexp.MustCompile(`ramify-secret-[0-9a-f]{24}`)

// placeholder is what a guest has in place of a value. It depends on the name alone, so a program that has
// read it can go on using it when the value is replaced, or is granted anew after an import.
func placeholder(name string) string {
	return fmt.Sprintf("ramify-secret-%.12x", sha256.Sum256([]byte(name)))
}

// Variables returns the placeholders of a VM's secrets as KEY=VALUE pairs.
func Variables(grants []spec.Grant) (env []string) {
	for _, g := range grants {
		if g.Header == "" {
			env = append(env, g.Name+"="+placeholder(g.Name))
		}
	}
	return env
}

// A user is a VM with its grants.
type user struct {
	s        *Service
	id, name string
	grants   []hostGrant
}

// A hostGrant is a grant for one of its hosts.
type hostGrant struct {
	spec.Grant
	host egress.Host
}

// For returns what a VM's firewall needs to know of its secrets.
func (s *Service) For(id, name string, grants []spec.Grant) egress.Secrets {
	u := &user{s: s, id: id, name: name}
	for _, g := range grants {
		for _, host := range g.ParsedHosts() {
			u.grants = append(u.grants, hostGrant{g, host})
		}
	}
	return u
}

func (u *user) MayBeAt(to netip.AddrPort) bool {
	return slices.ContainsFunc(u.grants, func(g hostGrant) bool { return g.host.MayBeAt(to) })
}

func (u *user) Site(to netip.AddrPort, name string) proxy.Site {
	found := site{user: u, name: name, port: to.Port(), byPlaceholder: map[string]spec.Grant{}}
	for _, g := range u.grants {
		names := g.host.ServerNames(to, name)
		if names == nil {
			continue
		}
		if found.host, found.serverNames = g.host, names; g.Header == "" {
			found.byPlaceholder[placeholder(g.Name)] = g.Grant
		} else {
			found.headers = append(found.headers, g.Grant)
		}
	}
	if found.serverNames == nil {
		return nil
	}
	return found
}

// A site is a server with the secrets that one VM may send it.
type site struct {
	user          *user
	name          string
	port          uint16
	host          egress.Host
	serverNames   []string
	byPlaceholder map[string]spec.Grant
	headers       []spec.Grant
}

func (t site) Certificate() (*tls.Certificate, error) {
	return t.user.s.cfg.Authority.Issue(t.host, t.name)
}

func (t site) Verify(ctx context.Context, chain []*x509.Certificate) error {
	return t.user.s.cfg.Authority.Verify(ctx, chain, t.serverNames)
}

func (t site) Edit(header http.Header) (sending func(), err error) {
	used, inserted := map[string]bool{}, 0
	valueOf := func(g spec.Grant) string {
		value := t.user.s.value(g.ID)
		if inserted += len(value); value == "" {
			err = fmt.Errorf("the secret %s has been removed; `ramify secret set %s` gives it a value again", g.Name, g.Name)
		} else if inserted > maxInserted {
			err = fmt.Errorf("the secrets in one request may have %d KiB", maxInserted>>10)
			return ""
		}
		used[g.Name] = true
		return value
	}
	fill := func(text string) string {
		return placeholders.ReplaceAllStringFunc(text, func(found string) string {
			if g, granted := t.byPlaceholder[found]; granted {
				return valueOf(g)
			}
			return found
		})
	}
	for key, values := range header {
		// The proxy acts on these two, which would let a guest test guesses.
		for i := 0; i < len(values) && key != "Connection" && key != "Upgrade"; i++ {
			if scheme, login, ok := basicLogin(values[i]); ok && placeholders.MatchString(login) {
				values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(fill(login)))
			} else {
				values[i] = fill(values[i])
			}
		}
	}
	for _, g := range t.headers {
		header.Set(g.Header, valueOf(g))
	}
	return sync.OnceFunc(func() {
		for name := range used {
			t.user.s.cfg.Events.Publish(context.Background(), events.Event{
				Kind: events.SecretUsed, ID: t.user.id, Name: t.user.name, Secret: name, Host: fmt.Sprintf("%s:%d", t.name, t.port),
			})
		}
	}), err
}

// basicLogin decodes the user and password of Basic authentication (RFC 7617).
func basicLogin(credentials string) (scheme, login string, ok bool) {
	scheme, encoded, _ := strings.Cut(credentials, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	return scheme, string(decoded), err == nil
}
