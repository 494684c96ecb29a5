package harness

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"
)

// TrustTestServers has the daemons that start from now on trust the certificate of package httptest,
// which is for 127.0.0.1, example.com and the names below that.
func (h *Home) TrustTestServers() error {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	file := filepath.Join(h.Root, "test-servers.pem")
	h.env = append(h.env, "SSL_CERT_FILE="+file)
	return writePEM(file, "CERTIFICATE", server.Certificate().Raw)
}

// WriteCertificate writes a new self-signed certificate for 127.0.0.1, and its key, as PEM.
func WriteCertificate(certFile, keyFile string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(24 * time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return errors.Join(certErr, keyErr, writePEM(certFile, "CERTIFICATE", cert), writePEM(keyFile, "PRIVATE KEY", key))
}

func writePEM(file, kind string, der []byte) error {
	return os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
