package node

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"

	"github.com/ramify-vmm/ramify/vmm/internal/selfsigned"
)

// EnsureCertificate keeps tls.crt and tls.key in dir for a daemon at host. The certificate is its own authority,
// which others get from the API server. It stays as long as the address does, since a VM that is moving has noted it.
func EnsureCertificate(dir, host string) error {
	certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	if pair, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil && pair.Leaf.VerifyHostname(host) == nil {
		return nil
	}
	cert, key, err := selfsigned.New(host)
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(keyFile, key, 0o600), os.WriteFile(certFile, cert, 0o600))
}
