package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// The kinds of refusal, for errors.Is. Any other error is a failure.
var (
	ErrInvalid     = errors.New("invalid request")
	ErrNotFound    = errors.New("not found")
	ErrConflict    = errors.New("conflict")
	ErrUnavailable = errors.New("unavailable")
)

// errNameTaken is the conflict over a VM's name.
var errNameTaken = fmt.Errorf("%w: the name is taken", ErrConflict)

// A refusal has a kind that is not part of its text.
type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind: kind, text: fmt.Sprintf(format, args...)}
}

// blame replaces the error of interrupted work with why it was interrupted.
func blame(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

const (
	tailLines = 15
	tailBytes = 2 << 10
)

// withConsole adds the end of a guest's console to an error.
func withConsole(err error, console []byte) error {
	text := strings.TrimSpace(printable(string(console[max(0, len(console)-tailBytes):])))
	if text == "" {
		return fmt.Errorf("%w; its console is empty", err)
	}
	lines := strings.Split(text, "\n")
	lines = lines[max(0, len(lines)-tailLines):]
	return fmt.Errorf("%w; its console ends with:\n  %s", err, strings.Join(lines, "\n  "))
}

// printable keeps a guest's control codes from terminals and logs.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, text)
}
