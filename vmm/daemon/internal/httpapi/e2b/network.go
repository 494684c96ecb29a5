package e2b

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

const (
	// maxEntries bounds allowOut and denyOut, before they become rules.
	maxEntries = 256
	// maxPieces stops the splitting of denied ranges early. It is far more than a VM may have rules.
	maxPieces = 16 * maxEntries
)

// outbound is the part of a sandbox's network that can be replaced.
type outbound struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	// Rules are by host. Each is a [rule], which is read strictly.
	Rules map[string][]json.RawMessage `json:"rules,omitempty"`
}

type network struct {
	outbound
	AllowPublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []uint16 `json:"httpsPorts,omitempty"`
}

type rule struct {
	Transform json.RawMessage `json:"transform,omitempty"`
}

type transform struct {
	Headers map[string]string `json:"headers,omitempty"`
}

// translate returns what a VM needs to behave so, and takes the headers' values out of o.
func (o *outbound) translate(internet *bool) (n api.Network, err error) {
	if n.Egress, err = o.egress(spec.ValueOr(internet, true)); err != nil {
		return n, err
	}
	for _, host := range slices.Sorted(maps.Keys(o.Rules)) {
		for i, given := range o.Rules[host] {
			r, badRule := parseStrictly[rule]("a rule's ", given)
			t, badTransform := parseStrictly[transform]("a rule's transform.", r.Transform)
			if err := cmp.Or(badRule, badTransform); err != nil {
				return n, err
			}
			for header, value := range t.Headers {
				if strings.Contains(value, "${e2b.") {
					return n, errs.Invalid("the header %.64q refers to a secret or a token that E2B would hold; give the value itself", header)
				}
				name := fmt.Sprintf("E2B_HEADER_%.6X", sha256.Sum256([]byte(strings.ToLower(host+" "+header))))
				n.Secrets = slices.DeleteFunc(n.Secrets, func(s api.Secret) bool { return s.Name == name })
				n.Secrets, t.Headers[header] = append(n.Secrets, api.Secret{Name: name, Hosts: []string{host}, Header: header, Value: value}), ""
			}
			o.Rules[host][i] = httpapi.Encode(rule{httpapi.Encode(t)})
		}
	}
	return n, nil
}

func parsePrefix(text string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	return prefix.Masked(), err == nil
}

// egress turns E2B's lists, where what is allowed wins, into rules, where what is denied does.
func (o *outbound) egress(internet bool) (api.Egress, error) {
	if max(len(o.AllowOut), len(o.DenyOut)) > maxEntries {
		return api.Egress{}, errs.Invalid("allowOut and denyOut may each have %d entries", maxEntries)
	}
	e := api.Egress{Allow: o.AllowOut}
	var denied []netip.Prefix
	for _, text := range o.DenyOut {
		prefix, ok := parsePrefix(text)
		if !ok {
			return e, errs.Invalid("denyOut takes addresses and ranges, and %.64q is neither", text)
		}
		denied, internet = append(denied, prefix), internet && (prefix.Bits() > 0 || !prefix.Addr().Is4())
	}
	if !internet {
		e.Net = api.NetNone
		return e, nil
	}
	for _, text := range o.AllowOut {
		allowed, ok := parsePrefix(text)
		if !ok {
			return e, errs.Invalid("allowOut has the name %.64q, which needs ALL_TRAFFIC (0.0.0.0/0) in denyOut", text)
		}
		var rest []netip.Prefix
		for _, prefix := range denied {
			rest = append(rest, without(prefix, allowed)...)
		}
		if denied = rest; len(denied) > maxPieces {
			return e, errs.Invalid("allowOut splits denyOut into too many ranges; join some entries, or put ALL_TRAFFIC (0.0.0.0/0) in denyOut")
		}
	}
	for _, prefix := range denied {
		e.Deny = append(e.Deny, prefix.String())
	}
	return e, nil
}

// without returns the ranges that make up all of whole but part.
func without(whole, part netip.Prefix) (rest []netip.Prefix) {
	if !whole.Overlaps(part) {
		return []netip.Prefix{whole}
	}
	for bit := whole.Bits(); bit < part.Bits(); bit++ {
		sibling := part.Addr().AsSlice()
		sibling[bit/8] ^= 0x80 >> (bit % 8)
		addr, _ := netip.AddrFromSlice(sibling)
		rest = append(rest, netip.PrefixFrom(addr, bit+1).Masked())
	}
	return rest
}

func (c control) setNetwork(w *httpapi.Reply, r *http.Request, b box, body json.RawMessage) error {
	req, err := parseStrictly[struct {
		outbound
		Internet *bool `json:"allow_internet_access"`
	}]("", body)
	if err != nil {
		return err
	}
	var update api.UpdateRequest
	if update.Network, err = req.translate(req.Internet); err != nil {
		return err
	}
	release, err := c.Secrets.Accept(update.Secrets)
	if err != nil {
		return err
	}
	defer release()
	update.Egress.Net = cmp.Or(update.Egress.Net, api.NetPublic)
	_, err = c.VMs.UpdateFrom(r.Context(), b.vm.ID, func(vm record.Record) (api.UpdateRequest, spec.Dialect, error) {
		if !vm.Running() {
			return update, vm.Dialect, errPaused(b)
		}
		update.RemoveDeny = vm.Egress.Deny
		for _, grant := range vm.Secrets {
			if grant.Header != "" {
				update.RemoveSecrets = append(update.RemoveSecrets, grant.Name)
			}
		}
		b.Network.outbound, b.Internet = req.outbound, req.Internet
		vm.Dialect.Notes = b.encode()
		return update, vm.Dialect, nil
	})
	return w.NoContent(err)
}
