package hostio

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

var testZone = []string{
	"a.test MX 10 mail.test", `a.test CAA 0 issue "ca.test"`, "_db._tcp.a.test SRV 1 2 3 db.test",
	"long.test TXT" + strings.Repeat(" "+strings.Repeat("x", 200), 10),
}

func respondFromZone(w dns.ResponseWriter, query *dns.Msg) {
	question, response := query.Question[0], new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	for _, line := range testZone {
		if record, _ := dns.NewRR(line); record.Header().Name == question.Name {
			if response.Rcode = dns.RcodeSuccess; record.Header().Rrtype == question.Qtype {
				response.Answer = append(response.Answer, record)
			}
		}
	}
	switch question.Name {
	case "refused.test.":
		response.Rcode = dns.RcodeRefused
	case "mixed.test.":
		text, _ := dns.NewRR(`mixed.test TXT "192.0.2.9"`)
		empty := &dns.ANY{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeANY, Class: dns.ClassINET}}
		addrs := AddressRecords(question.Name, question.Qtype, netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::2"))
		response.Rcode, response.Answer = dns.RcodeSuccess, append(addrs, text, empty)
	case "confused.test.":
		response.Question[0].Name = "a.test."
	}
	if w.LocalAddr().Network() == "udp" {
		response.Truncate(int(query.IsEdns0().UDPSize()))
	}
	_ = w.WriteMsg(response) // the client notices a failure
}

// testResolver has a name server on loopback, and a hosts file with one name.
func testResolver(t *testing.T, config string) resolver {
	var tcp net.Listener
	var udp net.PacketConn
	for udp == nil {
		var err error
		tcp, err = net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		if udp, err = net.ListenPacket("udp", tcp.Addr().String()); err != nil { // that port is free only for TCP
			must(t, tcp.Close())
		}
	}
	for _, server := range []*dns.Server{{Listener: tcp}, {PacketConn: udp}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = dns.HandlerFunc(respondFromZone), func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { must(t, server.Shutdown()) })
	}
	r := resolver{configPath: filepath.Join(t.TempDir(), "resolv.conf")}
	_, r.port, _ = net.SplitHostPort(tcp.Addr().String())
	r.lookupIP = func(_ context.Context, _, name string) ([]netip.Addr, error) {
		if name == "hosts.test." {
			return []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("2001:db8::1")}, nil
		}
		return nil, &net.DNSError{IsNotFound: true}
	}
	must(t, os.WriteFile(r.configPath, []byte("nameserver 127.0.0.1\noptions timeout:30\n"+config), 0o600))
	return r
}

func TestRecordsComeFromTheHostsNameServer(t *testing.T) {
	r := testResolver(t, "")
	for question, want := range map[string]string{
		"a.test MX":           "NOERROR 10 mail.test.",
		"a.test CAA":          `NOERROR 0 issue "ca.test"`,
		"_db._tcp.a.test SRV": "NOERROR 1 2 3 db.test.",
		"long.test TXT":       "NOERROR" + strings.Repeat(` "`+strings.Repeat("x", 200)+`"`, 10),
		"a.test A":            "NOERROR",
		"missing.test A":      "NXDOMAIN",
		"missing.test SRV":    "NXDOMAIN",
		"hosts.test A":        "NOERROR 192.0.2.1",
		"hosts.test AAAA":     "NOERROR 2001:db8::1",
		"hosts.test MX":       "NOERROR",
		"refused.test TXT":    "the name server 127.0.0.1 responded with REFUSED",
		"confused.test TXT":   "the name server 127.0.0.1 responded to another question",
	} {
		name, kind, _ := strings.Cut(question, " ")
		var got string
		if response, err := r.Resolve(t.Context(), name, dns.StringToType[kind]); err != nil {
			got = err.Error()
		} else {
			got = dns.RcodeToString[response.Rcode]
			for _, record := range response.Answer {
				got += " " + strings.TrimPrefix(record.String(), record.Header().String())
			}
		}
		if got != want {
			t.Errorf("%s: got %.80q, want %.80q", question, got, want)
		}
	}
}

func TestOnlyShortNamesAreSearched(t *testing.T) {
	r := testResolver(t, "search Corp.test. . lab.test\noptions ndots:2\n")
	for name, want := range map[string]string{"a": "a.corp.test a.lab.test", "a.b": "a.b.corp.test a.b.lab.test", "a.b.c": "", "": ""} {
		if got, err := r.SearchNames(t.Context(), name); err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
}

func TestOnlyAddressRecordsGiveAddresses(t *testing.T) {
	got, err := LookUp(t.Context(), localNetwork{testResolver(t, "")}, "mixed.test")
	if err != nil || fmt.Sprint(got) != "[192.0.2.2 2001:db8::2]" {
		t.Errorf("got %v, %v", got, err)
	}
}
