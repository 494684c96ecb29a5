package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// maxNesting is how deep a request's objects and arrays may go.
const maxNesting = 32

// JSON returns a handler that gives h the request's body, decoded.
func JSON[T any](h func(*Reply, *http.Request, T) error) Handler {
	return func(w *Reply, r *http.Request) error {
		req, err := Decode[T](w, r)
		if err != nil {
			return err
		}
		return h(w, r, req)
	}
}

// Drained returns a handler that reads a body which h has no use for. Only then
// does net/http notice a caller that goes away.
func Drained(h Handler) Handler {
	return JSON(func(w *Reply, r *http.Request, _ struct{}) error { return h(w, r) })
}

// Decode reads a request in JSON, whatever its content type says.
func Decode[T any](w *Reply, r *http.Request) (T, error) {
	return DecodeUpTo[T](w, r, api.MaxRequestBytes)
}

// DecodeUpTo is [Decode] with another limit on the body's size.
func DecodeUpTo[T any](w *Reply, r *http.Request, limit int) (req T, err error) {
	if r.ContentLength > int64(limit) {
		return req, tooLarge(w, limit)
	}
	return DecodeFrom[T](w, r.Body, limit)
}

// DecodeFrom is [DecodeUpTo] for a part of the body.
func DecodeFrom[T any](w *Reply, body io.Reader, limit int) (req T, err error) {
	data := w.NewBuffer(limit)
	_, err = io.CopyBuffer(data, body, make([]byte, 4<<10))
	switch {
	case err == nil:
		return Parse[T](data.Bytes())
	case errors.Is(err, ErrTooLarge):
		return req, tooLarge(w, limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = Refuse(http.StatusRequestTimeout, "the request did not arrive within %s", patience)
	case data.Err() == nil:
		err = Invalid("read the request: %v", err)
	}
	w.hangUp()
	return req, err
}

func tooLarge(w *Reply, limit int) error {
	w.hangUp()
	return Refuse(http.StatusRequestEntityTooLarge, "the request is larger than %d bytes", limit)
}

// Parse reads JSON in UTF-8, or in what its byte order mark says. Nothing at all
// is an empty object. Its errors name the field.
func Parse[T any](data []byte) (req T, err error) {
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) {
		return req, Invalid("the request is not text in UTF-8")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return req, nil
	}
	if key, tooDeep := scan(data); tooDeep {
		return req, Invalid("the request is nested deeper than %d levels%s", maxNesting, near(key))
	}
	err = json.Unmarshal(data, &req)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return req, wrongType(wrong)
	}
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		key, _ := scan(data[:min(int(bad.Offset), len(data))])
		return req, Invalid("the request is not JSON at byte %d%s: %v", bad.Offset, near(key), err)
	}
	if err != nil {
		return req, Invalid("%v", err)
	}
	return req, nil
}

// scan goes through JSON, sound or not, until it ends or is nested too deep, and
// returns the last key that it passed.
func scan(data []byte) (key []byte, tooDeep bool) {
	var text []byte
	for i, depth := 0, 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			start := i + 1
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			text = data[start:min(i, len(data))]
		case ':':
			key = text
		case '{', '[':
			if depth++; depth > maxNesting {
				return key, true
			}
		case '}', ']':
			depth--
		}
	}
	return key, false
}

func near(key []byte) string {
	if key == nil {
		return ""
	}
	return fmt.Sprintf(", near the field %.64q", key)
}

func wrongType(wrong *json.UnmarshalTypeError) error {
	// The path also names embedded Go types, which alone have capitals.
	field := strings.Join(slices.DeleteFunc(strings.Split(wrong.Field, "."), func(name string) bool {
		return name != strings.ToLower(name)
	}), ".")
	if field == "" {
		field = "the request"
	}
	number, isNumber := strings.CutPrefix(wrong.Value, "number ")
	switch {
	case !isNumber:
		return Invalid("%s must be %s, not %s", field, jsonKind(wrong.Type), valueKinds[wrong.Value])
	case strings.ContainsAny(number, ".eE") && wrong.Type.Kind() != reflect.Float64:
		return Invalid("%s must be a whole number in plain digits, not %.32s", field, number)
	}
	return Invalid("%s is out of range: %.32s", field, number)
}

var valueKinds = map[string]string{
	"bool": "true or false", "number": "a number", "string": "a string", "array": "an array", "object": "an object",
}

func jsonKind(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt(), zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return valueKinds["number"]
	case t.Kind() == reflect.Slice:
		return valueKinds["array"]
	case t.Kind() == reflect.Bool, t.Kind() == reflect.String:
		return valueKinds[t.Kind().String()]
	}
	return valueKinds["object"]
}
