package cli

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// askServer defines a function that returns what the server has made of the key. It checks certificates as strictly as Python 3.13 does.
const askServer = `import http.client, os, ssl
def ask():
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    c = http.client.HTTPSConnection("host.ramify.internal", %d, context=context)
    c.request("GET", "/", headers={"Authorization": "Bearer " + os.environ["API_KEY"]})
    return c.getresponse().read().decode()
ask()`

func TestPythonSendsASecretThatItNeverHolds(t *testing.T) {
	t.Parallel()
	first, second := "first-"+rand.Text(), "second-"+rand.Text()
	r := shared.With("API_KEY=" + first).For(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{"Bearer " + first: "first", "Bearer " + second: "second"}[r.Header.Get("Authorization")])
	}))
	defer server.Close()
	port := server.Listener.Addr().(*net.TCPAddr).Port
	host := fmt.Sprint("host:", port)

	source := harness.MustJSON[api.Sandbox](r, "boot", "python", "--net", "none", "--allow", host, "--secret", "API_KEY@"+host, "-e", "API_KEY", "--", "printenv", "API_KEY")
	removeLater(r, source.ID)
	held := r.Must("logs", "-f", source.ID)
	contains(t, "the entry point's variable", held, "ramify-secret-")
	equal(t, "a command's variable", r.Must("exec", "-e", "API_KEY", source.ID, "--", "printenv", "API_KEY"), held)
	equal(t, "the server's verdict", r.Must("eval", source.ID, fmt.Sprintf(askServer, port)), "'first'")

	tag := tagFor(r, "used")
	child := start(r, "branch", source.ID, "--tag", tag)[0]
	equal(t, "the replacement", r.Feed(strings.NewReader(second+"\n"), "secret", "set", "API_KEY", "-").Code, 0)
	equal(t, "the verdict on a child", r.Must("eval", child, "ask()"), "'second'")
	for _, vm := range []string{source.ID, child} {
		contains(t, "the audit log", r.Log(), fmt.Sprintf("event=secret.used id=%s name=%[1]s secret=API_KEY host=host.ramify.internal:%d", vm, port))
	}

	export := exported(r, tag, "--with-env")
	equal(t, "the placeholder in the export", bytes.Contains(export, []byte("API_KEY="+held)), true)
	for _, value := range []string{first, second} {
		equal(t, "a value in the export", bytes.Contains(export, []byte(value)), false)
		equal(t, "a value in the logs", strings.Contains(r.Log()+r.Must("logs", "--console", child), value), false)
	}
}

func TestASecretIsInheritedAndNotImported(t *testing.T) {
	t.Parallel()
	value := rand.Text()
	r := harness.New(t, harness.Workload, "KEY="+value)
	secretsOf := func(args ...string) string {
		t.Helper()
		return fmt.Sprint(harness.MustJSON[[]api.Sandbox](r, args...)[0].Secrets)
	}
	source := harness.MustJSON[api.Sandbox](r, "boot", "--workload", "idle", "--mem", "64M", "--name", "w", "--secret", "KEY@api.example.com")
	contains(t, "inspect", r.Must("inspect", "w"), "KEY@api.example.com")
	granted := fmt.Sprint(source.Secrets)
	equal(t, "a child's secrets", fmt.Sprint(harness.MustJSON[api.Branch](r, "branch", "w", "--tag", "t").Sandboxes[0].Secrets), granted)
	equal(t, "a resumed VM's secrets", secretsOf("resume", "t"), granted)
	equal(t, "the import", r.Feed(bytes.NewReader(exported(r, "t", "--with-env")), "snapshot", "import", "-", "imported").Code, 0)
	equal(t, "an imported VM's secrets", secretsOf("resume", "imported"), "[]")

	r.Must("update", "w", "--remove-secret", "KEY")
	r.Must("rollback", "w", "t")
	equal(t, "a secret that a rollback brought back", strings.Contains(r.Must("inspect", "w"), "KEY"), false)
	r.Must("rm", "--all")
	r.Must("shutdown")
	equal(t, "the list", strings.Join(strings.Fields(r.Must("secret", "ls")), " "), "ID NAME HOSTS VMS SNAPSHOTS "+source.Secrets[0].ID+" KEY api.example.com 0 1")
	r.Must("snapshot", "rm", "t")
	r.Must("shutdown")
	if r.Host == api.HostKVM { // the emulated host has its files on a disk of its own
		left, err := filepath.Glob(filepath.Join(r.Dir, "secrets", "*"))
		succeed(t, err)
		equal(t, "the values that are left", len(left), 0)
	}
}
