//go:build outside

package clients

import (
	"bufio"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	check(t, cmd.Run())
}

// serve starts the daemon, and returns the variables that it prints.
func serve(t *testing.T, r harness.CLI) (env []string) {
	t.Helper()
	printed, stdout, err := os.Pipe()
	check(t, err)
	defer printed.Close()
	defer stdout.Close()
	_, err = r.Serve(t.Context(), func(cmd *exec.Cmd) error {
		cmd.Stdout = stdout
		return cmd.Start()
	}, "--e2b", "127.0.0.1:0")
	check(t, err)
	for lines := bufio.NewScanner(printed); len(env) < 4 && lines.Scan(); {
		env = append(env, strings.TrimPrefix(lines.Text(), "export "))
	}
	return env
}

// The clients share a daemon, since its first boot is most of the cost.
func TestClients(t *testing.T) {
	r := harness.New(t, harness.Linux)
	check(t, r.TrustTestServers())
	dir := filepath.Join(r.Root, "clients")
	check(t, os.CopyFS(dir, os.DirFS("testdata")))
	install := exec.CommandContext(t.Context(), "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel", "error")
	install.Dir = dir
	run(t, install)

	echo := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = json.NewEncoder(w).Encode(r.Header) }))
	defer echo.Close()
	guides, err := filepath.Abs("../../docs/guides")
	check(t, err)
	env := append(serve(t, r), "ECHO_URL="+echo.URL, "GUIDES="+guides, "NO_UPDATE_NOTIFIER=1", "NODE_OPTIONS=--import="+filepath.Join(dir, "loopback.js"))
	r.Must("run", "base", "true")
	files, err := filepath.Glob(filepath.Join(dir, "*.test.js"))
	if check(t, err); len(files) == 0 {
		t.Fatal("there are no tests")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".test.js"), func(t *testing.T) {
			ramify := r.With(env...).Command(t.Context())
			node := exec.CommandContext(t.Context(), "node", "--test", "--test-reporter", "spec", "--test-timeout", "600000", file)
			node.Dir, node.Env = dir, append(ramify.Env, "RAMIFY="+ramify.Path)
			run(t, node)
		})
	}
}
