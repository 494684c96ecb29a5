// Package upgrade tests this version on what an earlier release left behind: its
// homes, its running VMs and the programs that follow its manual.
package upgrade

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

var release = flag.String("release", "", "a `directory` with the source of the last release, and its programs in bin; ./run makes one")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

type home struct{ harness.CLI }

// oldHome returns a home whose programs are the last release's.
func oldHome(t *testing.T, kind harness.Kind) home {
	if *release == "" {
		t.Fatal("this needs the last release's programs: use tests/upgrade/run")
	}
	h := home{harness.New(t, kind)}
	must(t, h.Install(filepath.Join(*release, "bin")))
	return h
}

// request sends "METHOD PATH" to the daemon, and decodes the response, which must be a success.
func (h home) request(route, body string) (decoded any) {
	h.T.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(h.T.Context(), method, "http://ramify"+path, strings.NewReader(body))
	must(h.T, err)
	resp, err := h.HTTP().Do(req)
	must(h.T, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode >= 300 {
		h.T.Fatalf("%s: %s, %s, %v", route, resp.Status, text, err)
	}
	must(h.T, json.Unmarshal([]byte(strings.ReplaceAll(string(text), h.Root, "")), &decoded))
	return decoded
}

func (h home) field(route, body, key string) string {
	h.T.Helper()
	return fmt.Sprint(h.request(route, body).(map[string]any)[key])
}

func (h home) vm(name string) api.Sandbox {
	h.T.Helper()
	c := h.Client()
	defer c.Close()
	vm, err := c.Sandbox(h.T.Context(), name)
	must(h.T, err)
	return vm
}

// sum checks a workload guest's memory, and returns its checksum.
func (h home) sum(vm string) string {
	h.T.Helper()
	h.Must("exec", vm, "--", "verify")
	return h.Must("exec", vm, "--", "sum")
}

// bootConfigured starts a workload guest with each setting that any host can give.
func (h home) bootConfigured(name string) {
	h.T.Helper()
	h.Must("boot", "--workload", "touch:4K", "--mem", "64M", "--tracker", "manual", "--name", name,
		"-l", "team=blue", "-e", "TOKEN=secret", "--allow", "example.com:443", "--deny", "10.0.0.0/8", "-p", "0:80",
		"--ttl", "300d", "--idle", "200d")
}

// wantConfigured checks that a VM has the settings of bootConfigured.
func (h home) wantConfigured(name string) {
	h.T.Helper()
	vm := h.vm(name)
	var ports []uint16
	for _, port := range vm.Ports {
		ports = append(ports, port.Guest)
	}
	// Only an export shows the variables.
	h.Must("snapshot", "create", name, "probe")
	traits := h.request("GET /v1/snapshots/probe/parcel?with_env=true", "").(map[string]any)["traits"].(map[string]any)
	h.Must("snapshot", "rm", "probe")
	const day = 24 * 60 * 60
	equal(h.T, "the settings of "+name,
		[]any{vm.Name, vm.Named, vm.Tracker, vm.Labels, traits["env"], vm.Egress.Allow, vm.Egress.Deny, ports, vm.IdleSecs / day},
		[]any{name, true, "manual", map[string]string{"team": "blue"}, []any{"TOKEN=secret"},
			[]string{"example.com:443"}, []string{"10.0.0.0/8"}, []uint16{80}, 200.0})
	// A TTL does not run down while the VM is suspended, however old the sample is.
	equal(h.T, "its TTL in days", (vm.ExpiresAtUnix-time.Now().Unix()+day/2)/day, int64(300))
}

// volatile are the fields that tell of the present daemon and not of the home.
var volatile = []string{"ready", "warm_ready", "pids", "failures", "last_error", "last_active_unix"}

// wantWithin checks that got has all that an earlier release's response had. Objects may have gained fields.
func wantWithin(t testing.TB, where string, got, want any) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for key, value := range want {
				if !slices.Contains(volatile, key) {
					wantWithin(t, where+" "+key, got[key], value)
				}
			}
			return
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(want) {
			for i := range want {
				wantWithin(t, fmt.Sprint(where, " ", i), got[i], want[i])
			}
			return
		}
	}
	equal(t, where, got, want)
}

// survey returns the responses that describe a home, by route.
func (h home) survey(paths ...string) map[string]any {
	h.T.Helper()
	responses := map[string]any{}
	for _, path := range append(paths, "/v1/sandboxes", "/v1/snapshots", "/v1/images", "/v1/pools", "/v1/workspaces", "/v1/history",
		"/sandboxes", "/sandboxes/history", "/snapshots", "/snapshots/history", "/pools", "/images") {
		responses[path] = h.request("GET "+path, "")
	}
	return responses
}
