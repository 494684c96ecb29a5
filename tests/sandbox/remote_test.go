package sandbox

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

// writeCertificate makes a self-signed certificate for loopback.
func writeCertificate(t *testing.T, certFile, keyFile string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, errors.Join(err,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)))
}

func TestCommandsReachADaemonOverTLS(t *testing.T) {
	server := workload(t)
	file := func(name string) string { return filepath.Join(server.Root, name) }
	writeCertificate(t, file("cert"), file("key"))
	token := rand.Text()
	check(t, errors.Join(os.WriteFile(file("token"), []byte(token+"\r\n"), 0o600), os.WriteFile(file("wrong"), []byte(rand.Text()), 0o600)))
	d, err := server.Serve(harness.Context(t), nil,
		"--listen", "127.0.0.1:0", "--token-file", file("token"), "--tls-cert", file("cert"), "--tls-key", file("key"))
	check(t, err)
	address := regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).FindString(d.Stderr())
	if address == "" {
		t.Fatalf("the daemon names no address:\n%s", d.Stderr())
	}

	fails(t, server.Try("ls", "--url", "https://"+address, "--token-file", file("token")), 1, "--tls-ca")
	r := harness.New(t, harness.Workload, "RAMIFY_URL=https://"+address, "RAMIFY_TOKEN="+token, "RAMIFY_TLS_CA="+file("cert"))
	fails(t, r.Try("ls", "--token-file", file("wrong")), 1, "token")
	r.Must(line("boot %s --name far", idleGuest)...)
	contains(t, "the output", r.Must("exec", "far", "--", "verify"), "ok:")
	contains(t, "the status", r.Must("status"), server.Dir, "1 running")
	equal(t, "the server's VMs", names(server, ""), "far")
	if _, err := os.Stat(r.Dir); err == nil {
		t.Error("a daemon was started at the client's end")
	}
}
