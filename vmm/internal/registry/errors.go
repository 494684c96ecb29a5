package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// A plainError is already in the user's terms, so whatever wraps it is noise.
type plainError string

func (e plainError) Error() string { return string(e) }

// Explain puts an error of a transfer with ref's registry in the user's terms.
// Other errors, and nil, pass unchanged.
func Explain(ref name.Reference, err error) error {
	var (
		host        = ref.Context().RegistryStr()
		plain       plainError
		response    *transport.Error
		certificate *tls.CertificateVerificationError
		network     *net.OpError
		plainHTTP   plainHTTPError
	)
	switch {
	case errors.As(err, &plain):
		return plain
	case errors.As(err, &certificate): // which is also why a host that may speak plain HTTP has been asked in that
		return fmt.Errorf("the certificate of %s is not trusted: %w; SSL_CERT_FILE can name its authority", host, certificate.Err)
	case errors.As(err, &response):
		return explainResponse(ref, response)
	case errors.As(err, &network) && network.Op == "dial":
		return fmt.Errorf("cannot reach the registry %s: %w; check its name, your network and HTTPS_PROXY", host, network.Err)
	case errors.As(err, &plainHTTP):
		return plainHTTP
	case errors.Is(err, http.ErrSchemeMismatch):
		return plainHTTPError(host)
	}
	return err
}

func explainResponse(ref name.Reference, response *transport.Error) error {
	host, login := ref.Context().RegistryStr(), "docker login"
	if host != name.DefaultRegistry {
		login += " " + host
	}
	said := http.StatusText(response.StatusCode)
	if len(response.Errors) > 0 && response.Errors[0].Message != "" {
		said = response.Errors[0].Message
	}
	// A refused manifest has its reason only there.
	if len(response.Errors) > 0 && response.Errors[0].Detail != nil && response.StatusCode == http.StatusBadRequest {
		said += fmt.Sprint(": ", response.Errors[0].Detail)
	}
	said = fmt.Sprintf("%d, %.200q", response.StatusCode, strings.TrimSpace(said))

	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		// Registries respond so for a repository that does not exist, too.
		if auth, err := authn.DefaultKeychain.Resolve(ref.Context()); err == nil && auth == authn.Anonymous {
			return fmt.Errorf("%s refused access without a login (%s); check the name, or run `%s`", host, said, login)
		}
		return fmt.Errorf("%s refused your login (%s); check the name and your rights to it, or run `%s` again", host, said, login)
	case http.StatusNotFound:
		if response.Request != nil && strings.Contains(response.Request.URL.Path, "/blobs/uploads") {
			return fmt.Errorf("%s has no repository %s (%s); create it there first", host, ref.Context().RepositoryStr(), said)
		} else if response.Request != nil && strings.Contains(response.Request.URL.Path, "/blobs/") {
			return fmt.Errorf("%s has lost a part of %s (%s); push it again", host, Familiar(ref), said)
		}
		return fmt.Errorf("%s does not have %s (%s); check the name and the tag", host, Familiar(ref), said)
	case http.StatusBadRequest, http.StatusUnsupportedMediaType:
		if response.Request != nil && response.Request.Method == http.MethodPut && strings.Contains(response.Request.URL.Path, "/manifests/") {
			return fmt.Errorf("%s refused the manifest (%s); it may take only container images, so push to a registry that takes any OCI artifact", host, said)
		}
	case http.StatusTooManyRequests:
		return fmt.Errorf("%s limits your requests (%s); wait, or run `%s` for a higher limit", host, said, login)
	}
	return fmt.Errorf("%s responded with an error (%s)", host, said)
}
