package wire

import (
	"strings"
	"unicode"
)

const maxLabel = 1024

// Printable makes one line of at most 1 KiB that is safe for a terminal or a log: it has no
// control codes and no marks that change the direction of text. It keeps both ends of a long
// text, since an error gives its cause last.
func Printable(s string) string {
	if len(s) > maxLabel {
		s = s[:maxLabel/2] + "..." + s[len(s)-maxLabel/2+len("..."):]
	}
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case r == unicode.ReplacementChar || !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, s)
}
