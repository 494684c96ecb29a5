package api

import (
	"crypto/x509"
	"errors"
)

// ParseCA reads the certificates to trust, as the CA field of a request holds them.
func ParseCA(pem []byte) (*x509.CertPool, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("the CA to trust holds no certificate in PEM form")
	}
	return roots, nil
}
