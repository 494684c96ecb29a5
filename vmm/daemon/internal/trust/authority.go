// Package trust is the certificate authority with which the daemon stands in for the hosts of secrets.
// It also has guests trust that authority, and verifies the real hosts.
package trust

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

// validity is how long before and after its making a server's certificate is valid. A guest's clock may be off.
const validity = 30 * 24 * time.Hour

// An Authority has one key, and for each host a root certificate that is valid for that host alone.
// It reads and makes nothing before its first use, and is safe for concurrent use.
type Authority struct {
	// KeyFile keeps the key, since running programs go on trusting it when the daemon restarts.
	KeyFile string
	// Host has the certificates by which real servers are verified.
	Host hostio.Host

	roots atomic.Pointer[x509.CertPool]

	mu  sync.Mutex
	key *ecdsa.PrivateKey // guarded by mu
}

func (a *Authority) loadKey() (*ecdsa.PrivateKey, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.key != nil {
		return a.key, nil
	}
	stored, err := os.ReadFile(a.KeyFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// A key that is damaged is as good as lost, and guests are given the new one's certificates.
	key, err := x509.ParseECPrivateKey(stored)
	if err != nil {
		if key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
		if err := osutil.WriteFile(a.KeyFile, func(f *os.File) error {
			encoded, err := x509.MarshalECPrivateKey(key)
			if err == nil {
				_, err = f.Write(encoded)
			}
			return err
		}); err != nil {
			return nil, fmt.Errorf("store the key of the certificate authority: %w", err)
		}
	}
	a.key = key
	return key, nil
}

// root returns the same bytes each time, so that a guest which has them needs no write.
func (a *Authority) root(host egress.Host) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := a.loadKey()
	if err != nil {
		return nil, nil, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, nil, err
	}
	domain, addr := host.Names()
	// Clients find a root by its subject, so that differs for each host and each key.
	id := sha256.Sum256(fmt.Appendf(public, " %s %s", domain, addr))
	root := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(id[:16]), SubjectKeyId: id[:20],
		Subject:   pkix.Name{Organization: []string{"ramify"}, CommonName: fmt.Sprintf("ramify secrets %x", id[:8])},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, PermittedDNSDomainsCritical: true,
		// A kind of name that has no constraint is not constrained at all.
		PermittedDNSDomains: []string{cmp.Or(domain, "invalid")},
	}
	if addr.IsValid() {
		root.PermittedIPRanges = []*net.IPNet{{IP: addr.AsSlice(), Mask: net.CIDRMask(32, 32)}}
	} else {
		root.ExcludedIPRanges = []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}}
	}
	encoded, err := x509.CreateCertificate(nil, root, root, key.Public(), key) // without randomness, as in RFC 6979
	if err != nil {
		return nil, nil, err
	}
	root, err = x509.ParseCertificate(encoded)
	return root, key, err
}

// Issue returns a server's certificate for one of a host's names, which may be an address.
func (a *Authority) Issue(host egress.Host, name string) (*tls.Certificate, error) {
	root, rootKey, err := a.root(host)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"ramify"}}, NotBefore: time.Now().Add(-validity), NotAfter: time.Now().Add(validity),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: root.ExtKeyUsage, BasicConstraintsValid: true,
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		leaf.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		leaf.DNSNames = []string{name}
	}
	encoded, err := x509.CreateCertificate(rand.Reader, leaf, root, key.Public(), rootKey)
	return &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}, err
}

// Verify returns nil if the real host trusts a server's certificates for one of the names.
func (a *Authority) Verify(ctx context.Context, chain []*x509.Certificate, names []string) error {
	roots, err := a.HostRoots(ctx)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), DNSName: names[0]}
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	for _, name := range names {
		if chain[0].VerifyHostname(name) == nil {
			options.DNSName = name
		}
	}
	_, err = chain[0].Verify(options)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w; to trust another authority, run `ramify shutdown` and start the daemon with its file in SSL_CERT_FILE", err)
	}
	return err
}

// HostRoots returns the authorities that the real host trusts.
func (a *Authority) HostRoots(ctx context.Context) (*x509.CertPool, error) {
	if roots := a.roots.Load(); roots != nil {
		return roots, nil
	}
	roots := x509.NewCertPool()
	for _, asset := range []string{hostio.Certificates, hostio.ExtraCertificates} {
		bundle, err := a.hostBundle(ctx, asset)
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM(bundle)
	}
	a.roots.Store(roots)
	return roots, nil
}

func (a *Authority) hostBundle(ctx context.Context, asset string) ([]byte, error) {
	r, err := a.Host.Open(ctx, asset)
	if err != nil {
		return nil, fmt.Errorf("read the host's trusted certificates: %w", err)
	}
	defer r.Close()
	return io.ReadAll(r)
}
