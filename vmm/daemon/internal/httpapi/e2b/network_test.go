package e2b

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestWhatIsAllowedWinsAndAllElseStaysDenied(t *testing.T) {
	addr := rapid.Custom(func(t *rapid.T) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, rapid.Byte().Draw(t, "host")}) })
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(addr.Draw(t, "addr"), rapid.IntRange(23, 32).Draw(t, "bits")).String()
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		o := outbound{AllowOut: ranges.Draw(t, "allow"), DenyOut: ranges.Draw(t, "deny")}
		e, err := o.egress(true)
		for host := range 256 {
			to := netip.AddrFrom4([4]byte{192, 0, 2, byte(host)})
			covers := func(text string) bool { return netip.MustParsePrefix(text).Contains(to) }
			if want := slices.ContainsFunc(o.DenyOut, covers) && !slices.ContainsFunc(o.AllowOut, covers); err != nil || slices.ContainsFunc(e.Deny, covers) != want {
				t.Fatalf("for %s got %+v, %v", to, e, err)
			}
		}
	})
}

func TestListsThatSplitIntoTooManyRangesFailEarly(t *testing.T) {
	capped.Run(t, 64<<20, func() {
		o := outbound{DenyOut: slices.Repeat([]string{"2001:db8::/32"}, maxEntries)}
		for i := range maxEntries {
			o.AllowOut = append(o.AllowOut, fmt.Sprintf("2001:db8:%x::1", i))
		}
		if _, err := o.egress(true); err == nil || !strings.Contains(err.Error(), "too many ranges") {
			t.Errorf("got %v", err)
		}
	})
}

func TestARestrictionIsEnforcedOrRefused(t *testing.T) {
	for request, want := range map[string]string{
		`{"denyOut":[" 0.0.0.0/0"],"allowOut":["*.example.com"],"dnsServers":[ ]}`: "",
		`{"allowDefaultDns":false}`:                                                    "network.allowDefaultDns",
		`{"rules":{"a.example":[{"deny":true}]}}`:                                      "rule's deny",
		`{"rules":{"a.example":[{"transform":{"strip":["a"]}}]}}`:                      "transform.strip",
		`{"rules":{"a.example":[{"transform":{"headers":{"A":"${e2b.secrets.A}"}}}]}}`: "the value itself",
	} {
		var got api.Network
		n, err := parseStrictly[network]("network.", []byte(request))
		if err == nil {
			got, err = n.translate(nil)
		}
		if want == "" && (err != nil || got.Egress.Net != api.NetNone) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %+v, %v; want %q", request, got, err, want)
		}
	}
}
