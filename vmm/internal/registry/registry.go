// Package registry is how container images and snapshots reach OCI registries:
// references, the user's Docker credentials, a guarded transport, and errors
// that name a remedy. The daemon spells references, and fetches the rest of a lazy
// pull with what [Delegate] gives it. All else runs in the user's process.
package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Parallel is how many blobs may be on their way at once.
const Parallel = 8

var backoff = remote.Backoff{Duration: firstWait, Factor: 2, Jitter: 0.1, Steps: attempts}

// Options are for every call into package remote. They log in as Docker or
// Podman would, credential helpers included.
func Options(ctx context.Context) []remote.Option {
	return options(ctx, "ramify", remote.WithAuthFromKeychain(keychain{}), usersGuard(remote.DefaultTransport, timeout))
}

// usersGuard follows the variables of the user's process.
func usersGuard(next http.RoundTripper, timeout time.Duration) guard {
	return guard{next, timeout, listedInsecure()}
}

func options(ctx context.Context, program string, login remote.Option, g guard) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), login, remote.WithTransport(g),
		remote.WithRetryBackoff(backoff),
		remote.WithJobs(Parallel),
		remote.WithUserAgent(program),
	}
}

type keychain struct{}

func (keychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	auth, err := authn.DefaultKeychain.Resolve(target)
	if err != nil {
		return nil, plainError(fmt.Sprintf("read your Docker credentials: %v; fix config.json, or point DOCKER_CONFIG at another directory", err))
	}
	return auth, nil
}

// OpenBlob starts a download. The reader gives io.EOF only after all of the blob,
// and only if that matches its digest, so nothing may be kept before then. It
// never gives more than blob.Size bytes.
func OpenBlob(ctx context.Context, puller *remote.Puller, repository name.Repository, blob v1.Descriptor) (io.ReadCloser, error) {
	layer, err := puller.Layer(ctx, repository.Digest(blob.Digest.String()))
	if err != nil {
		return nil, err
	}
	body, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	return &download{ReadCloser: body, blob: blob, cause: func() error { return context.Cause(ctx) }}, nil
}

// ErrWrongBlob matches the error for a download that is complete, but not what was asked for.
var ErrWrongBlob = errors.New("what the registry sent does not match the digest")

// A download tells a cut from wrong contents, which the library reports alike.
type download struct {
	io.ReadCloser
	blob  v1.Descriptor
	cause func() error
	done  int64
	err   error
}

func (d *download) Read(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	n, err := d.ReadCloser.Read(p)
	d.done += int64(n)
	switch whole := d.done == d.blob.Size; {
	case err == nil && d.done <= d.blob.Size, whole && errors.Is(err, io.EOF):
		return n, err
	case d.cause() != nil:
		d.err = d.cause()
	case errors.Is(err, errStalled):
		d.err = errStalled
	case d.done < d.blob.Size:
		d.err = plainError(fmt.Sprintf("the download of %.19s was cut short after %d of %d bytes; try again", d.blob.Digest, d.done, d.blob.Size))
	default:
		d.err = fmt.Errorf("%w %.19s; its copy is damaged, so push it again", ErrWrongBlob, d.blob.Digest)
	}
	return 0, d.err
}
