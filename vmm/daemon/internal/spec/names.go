package spec

import (
	"crypto/rand"
	"encoding/hex"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

const (
	// MaxName is the limit of [CheckName].
	MaxName = 64
	// maxImageLabel is the limit of [IsImageLabel].
	maxImageLabel = 512

	idBytes = 6
)

// NewID returns twelve hexadecimal digits. The first is a decimal one, so that
// a name such as "a", whose VM is gone, is never the prefix of another's id.
func NewID() string {
	var b [idBytes]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[0] %= 0xa0
	return hex.EncodeToString(b[:])
}

// IsID reports whether text has the form of an id.
func IsID(text string) bool {
	decoded, err := hex.DecodeString(text)
	return err == nil && len(decoded) == idBytes
}

// CheckName checks the name of a VM, a tag or an image in a request's field. They follow one
// rule, since a VM's name becomes a tag.
func CheckName(field, name string) error {
	if err := snapshot.CheckName(name); err != nil {
		return errs.Invalid("%s: %v", field, err)
	}
	return nil
}

// Qualified returns NAME-ID, within the length of a name.
func Qualified(name, id string) string { return name[:min(len(name), MaxName-len(id)-1)] + "-" + id }

// IsImageLabel reports whether what another machine says of an image can be kept and shown.
func IsImageLabel(text string) bool {
	return len(text) <= maxImageLabel && wire.Printable(text) == text
}
