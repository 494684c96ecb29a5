package sandbox

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func TestCommandsReachADaemonOverTLS(t *testing.T) {
	server := workload(t)
	file := func(name string) string { return filepath.Join(server.Root, name) }
	check(t, harness.WriteCertificate(file("cert"), file("key")))
	token := rand.Text()
	check(t, errors.Join(os.WriteFile(file("token"), []byte(token+"\r\n"), 0o600), os.WriteFile(file("wrong"), []byte(rand.Text()), 0o600)))
	d, err := server.Serve(harness.Context(t), nil,
		"--listen", "127.0.0.1:0", "--token-file", file("token"), "--tls-cert", file("cert"), "--tls-key", file("key"))
	check(t, err)
	address := d.Address()
	if address == "" {
		t.Fatalf("the daemon names no address:\n%s", d.Stderr())
	}

	wantExit(t, server.Try("ls", "--url", "https://"+address, "--token-file", file("token")), 1, "--tls-ca")
	r := harness.New(t, harness.Workload, "RAMIFY_URL=https://"+address, "RAMIFY_TOKEN="+token, "RAMIFY_TLS_CA="+file("cert"))
	wantExit(t, r.Try("ls", "--token-file", file("wrong")), 1, "token")
	r.Must(line("boot %s --name far", idleGuest)...)
	contains(t, "the output", r.Must("exec", "far", "--", "verify"), "ok:")
	contains(t, "the status", r.Must("status"), server.Dir, "1 running")
	equal(t, "the server's VMs", names(server, ""), "far")
	if _, err := os.Stat(r.Dir); err == nil {
		t.Error("a daemon was started at the client's end")
	}
}
