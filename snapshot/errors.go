package snapshot

import (
	"errors"
	"fmt"
	"strings"
)

// Errors about the name of a tag or an image. Test for them with [errors.Is].
var (
	ErrNotFound = errors.New("does not exist")
	ErrExists   = errors.New("already exists")
)

// A DamageError reports a file of the store that is missing, cut short or altered.
type DamageError struct {
	File   string   // relative to the store
	Tags   []string // the tags that need it
	Images []string // the images that need it
	Err    error
}

func (e *DamageError) Error() string {
	text := fmt.Sprintf("%s is damaged: %v", e.File, e.Err)
	if len(e.Tags) > 0 {
		text += "; it harms the tags " + strings.Join(e.Tags, ", ")
	}
	if len(e.Images) > 0 {
		text += "; it harms the images " + strings.Join(e.Images, ", ")
	}
	return text + "; restore the file from a backup, or remove what it harms"
}

func (e *DamageError) Unwrap() error { return e.Err }

const nameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

// CheckName reports whether a user may give name to a tag or an image. A store
// also accepts such a name with a dot before it, for a program's own tags.
func CheckName(name string) error {
	if name == "" || len(name) > 64 || name[0] == '.' || strings.Trim(name, nameCharacters) != "" || strings.Contains(name, "..") {
		return fmt.Errorf("the name %.80q is not allowed: use 1 to 64 letters, digits, '_', '-' and single dots, with no dot first", name)
	}
	return nil
}

func checkStoredName(name string) error {
	if CheckName(strings.TrimPrefix(name, ".")) == nil {
		return nil
	}
	return CheckName(name)
}
