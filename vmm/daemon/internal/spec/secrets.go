package spec

import (
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

const maxSecrets, maxSecretHosts = 32, 16

var variableName = regexp.MustCompile(`^[A-Za-z_]\w{0,127}$`)

// framingHeaders are those that the proxy acts on.
var framingHeaders = []string{"Host", "Connection", "Upgrade", "Content-Length", "Transfer-Encoding", "Te", "Trailer"}

// A Grant lets a VM use a secret. It has no field for the value, which the daemon keeps apart, under the ID.
type Grant struct {
	ID    string   `json:"id"`
	Name  string   `json:"name"`
	Hosts []string `json:"hosts"`
	// Header is as in an [api.Secret].
	Header string `json:"header,omitempty"`
}

// Grants checks all of a request's secrets but their values.
func Grants(secrets []api.Secret) (grants []Grant, _ error) {
	if len(secrets) > maxSecrets {
		return nil, errs.Invalid("a VM may have %d secrets", maxSecrets)
	}
	for _, s := range secrets {
		switch {
		case !variableName.MatchString(s.Name): // it may be the value, so the error does not show it
			return nil, errs.Invalid("a secret's name must be that of a variable: up to 128 letters, digits and underscores, and no digit first")
		case slices.ContainsFunc(grants, named(s.Name)):
			return nil, errs.Invalid("the secret %s is given twice; give it once, with all of its hosts", s.Name)
		case len(s.Hosts) == 0 || len(s.Hosts) > maxSecretHosts:
			return nil, errs.Invalid("the secret %s has %d hosts, and must have from 1 to %d", s.Name, len(s.Hosts), maxSecretHosts)
		case s.Header != "" && (!httpguts.ValidHeaderFieldName(s.Header) || slices.Contains(framingHeaders, textproto.CanonicalMIMEHeaderKey(s.Header))):
			return nil, errs.Invalid("no secret can be put into a header named %.40q", s.Header)
		}
		g := Grant{ID: s.ID, Name: s.Name, Header: s.Header}
		for _, text := range s.Hosts {
			host, err := egress.ParseHost(text)
			if err != nil {
				return nil, errs.Invalid("the host %.80q of the secret %s is malformed: %.200s", text, s.Name, err.Error())
			}
			if !slices.Contains(g.Hosts, host.String()) {
				g.Hosts = append(g.Hosts, host.String())
			}
		}
		grants = append(grants, g)
	}
	return grants, nil
}

func named(name string) func(Grant) bool { return func(g Grant) bool { return g.Name == name } }

// ParsedHosts leaves out any host that a damaged record has made unreadable.
func (g Grant) ParsedHosts() (hosts []egress.Host) {
	for _, text := range g.Hosts {
		if host, err := egress.ParseHost(text); err == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// DescribeSecrets returns what callers see of the VM's secrets.
func (n Network) DescribeSecrets() (secrets []api.Secret) {
	for _, g := range n.Secrets {
		secrets = append(secrets, api.Secret{ID: g.ID, Name: g.Name, Hosts: g.Hosts, Header: g.Header})
	}
	return secrets
}

// WithoutSecretVariables drops each variable that has a secret's name, since that is likely to hold
// the value, as when a file of variables is given too.
func (n Network) WithoutSecretVariables(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		return slices.ContainsFunc(n.Secrets, named(key))
	})
}

// withSecrets replaces the grants that have the same names.
func (s Spec) withSecrets(secrets []api.Secret) (Spec, error) {
	given, err := Grants(secrets)
	if err != nil {
		return s, err
	}
	kept := slices.DeleteFunc(slices.Clone(s.Secrets), func(g Grant) bool { return slices.ContainsFunc(given, named(g.Name)) })
	if s.Secrets = slices.Concat(kept, given); len(s.Secrets) > maxSecrets {
		return s, errs.Invalid("a VM may have %d secrets", maxSecrets)
	}
	s.Env = s.WithoutSecretVariables(s.Env)
	return s, nil
}

func withoutSecrets(grants []Grant, names []string) ([]Grant, error) {
	for _, name := range names {
		if !slices.ContainsFunc(grants, named(name)) {
			return nil, errs.Invalid("the VM has no secret %.40q; `ramify inspect` lists its secrets", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(grants), func(g Grant) bool { return slices.Contains(names, g.Name) }), nil
}
