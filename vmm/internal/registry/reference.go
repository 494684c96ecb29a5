package registry

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// maxReference has room for the longest host, repository, tag and digest.
const maxReference = 768

// repositoryPattern is <name> of the OCI distribution specification. The library
// checks only the characters, which would let ".." into a URL.
var repositoryPattern = regexp.MustCompile(`^[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*(/[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*)*$`)

var hostPattern = regexp.MustCompile(`^([a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?$`)

// Parse reads [HOST[:PORT]/]REPOSITORY[:TAG][@DIGEST] as Docker does. It also
// takes what people paste: spaces around it, and docker:// or oci:// before it.
func Parse(text string) (name.Reference, error) {
	bare := strings.TrimSpace(text)
	if scheme, rest, ok := strings.Cut(bare, "://"); ok {
		if scheme != "docker" && scheme != "oci" {
			return nil, fmt.Errorf("%.100q is a URL and not a reference; leave out %.20q", text, scheme+"://")
		}
		bare = rest
	}
	ref, ok := parse(bare)
	if ok {
		return ref, nil
	}
	hint := "write it as python:3.12, HOST/NAME:TAG or HOST/NAME@sha256:DIGEST"
	if _, ok := parse(strings.ToLower(bare)); ok {
		hint = "only its host and its tag may have capital letters"
	}
	return nil, fmt.Errorf("%.100q is not a reference: %s", text, hint)
}

func parse(text string) (name.Reference, bool) {
	if len(text) > maxReference {
		return nil, false
	}
	ref, err := name.ParseReference(text)
	if err != nil {
		return nil, false
	}
	repository := ref.Context()
	if host := repository.RegistryStr(); listedInsecure().allow(host) {
		ref, err = name.ParseReference(text, name.Insecure)
	}
	return ref, err == nil && hostPattern.MatchString(repository.RegistryStr()) && repositoryPattern.MatchString(repository.RepositoryStr()) &&
		!strings.ContainsAny(ref.Identifier()[:1], ".-")
}

// insecureHosts are those that the user lets speak plain HTTP.
type insecureHosts []string

func listedInsecure() insecureHosts {
	return strings.FieldsFunc(os.Getenv(insecureVariable), func(r rune) bool { return r == ',' || r == ' ' })
}

// allow reports whether a password may cross the way to host in the clear.
func (h insecureHosts) allow(host string) bool { return isLoopback(host) || slices.Contains(h, host) }

// Familiar is the one short spelling of a reference, as Docker shows it:
// python:3.12 for index.docker.io/library/python:3.12. It has a tag or a digest.
func Familiar(ref name.Reference) string {
	text := ref.Name()
	short, onHub := strings.CutPrefix(text, name.DefaultRegistry+"/")
	if !onHub {
		return text
	}
	for _, spelling := range []string{strings.TrimPrefix(short, "library/"), short} {
		if same, err := name.ParseReference(spelling); err == nil && same.Name() == text {
			return spelling
		}
	}
	return "docker.io/" + short
}
