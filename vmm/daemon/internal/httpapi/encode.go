package httpapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// Encode returns compact JSON, with <, > and & as they are. Every control code
// is escaped, so the text can be shown whatever a guest put into it.
func Encode(v any) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // the API's types always encode
	rest := bytes.TrimSuffix(data.Bytes(), []byte("\n"))

	var escaped []byte
	for i := indexEscape(rest); i >= 0; i = indexEscape(rest) {
		r, size := utf8.DecodeRune(rest[i:])
		escaped, rest = fmt.Appendf(append(escaped, rest[:i]...), `\u%04x`, r), rest[i+size:]
	}
	if escaped == nil {
		return rest
	}
	return append(escaped, rest...)
}

// indexEscape finds the first of the control codes that encoding/json leaves as they are, or returns -1.
func indexEscape(text []byte) int {
	for i, b := range text {
		if b >= unicode.MaxASCII && utf8.RuneStart(b) {
			if r, _ := utf8.DecodeRune(text[i:]); r != utf8.RuneError && wire.Unprintable(r) != "" {
				return i
			}
		}
	}
	return -1
}
