package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"reflect"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

const byteOrderMark = "\uFEFF"

// decode reads a request in JSON, whatever its content type says. An empty
// body is an empty object.
func decode[T any](body io.Reader) (req T, err error) {
	data, err := io.ReadAll(io.LimitReader(body, api.MaxRequestBytes+1))
	if err != nil {
		return req, refuse(http.StatusBadRequest, "read the request: %v", err)
	}
	if len(data) > api.MaxRequestBytes {
		return req, refuse(http.StatusRequestEntityTooLarge, "the request is larger than %d bytes", api.MaxRequestBytes)
	}
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte(byteOrderMark))); len(data) == 0 {
		return req, nil
	}
	err = json.Unmarshal(data, &req)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := wrong.Field
		if field == "" {
			field = "the request"
		}
		return req, refuse(http.StatusBadRequest, "%s must be %s, not %s", field, jsonKind(wrong.Type), wrong.Value)
	}
	if err != nil {
		return req, refuse(http.StatusBadRequest, "the request is not JSON: %v", err)
	}
	return req, nil
}

func jsonKind(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// An upload is a file in a request's body. Close interrupts a Read.
type upload struct {
	file  io.Reader
	body  io.Reader
	reply *reply
}

func newUpload(w *reply, r *http.Request, file io.Reader) upload {
	// To use the connection again, net/http would read on before sending a refusal.
	w.Header().Set("Connection", "close")
	return upload{file: file, body: r.Body, reply: w}
}

func (u upload) Read(p []byte) (int, error) {
	n, err := u.file.Read(p)
	if errors.Is(err, io.EOF) {
		// net/http notices a caller's going away only once the body is used up.
		_, _ = io.CopyN(io.Discard, u.body, api.MaxRequestBytes)
	}
	return n, err
}

func (u upload) Close() error { return u.reply.control().SetReadDeadline(time.Now()) }

// decodeCreate reads a request to create, and the kernel if one comes with it.
func decodeCreate(w *reply, r *http.Request) (req api.CreateRequest, kernel io.ReadCloser, err error) {
	form, err := r.MultipartReader()
	if err != nil {
		req, err = decode[api.CreateRequest](r.Body)
		return req, nil, err
	}
	next := func(name string) (*multipart.Part, error) {
		part, err := form.NextRawPart()
		if err != nil || part.FormName() != name {
			return nil, refuse(http.StatusBadRequest, "a multipart request needs the parts %q and %q, in that order", api.RequestPart, api.KernelPart)
		}
		return part, nil
	}
	part, err := next(api.RequestPart)
	if err != nil {
		return req, nil, err
	}
	if req, err = decode[api.CreateRequest](part); err != nil {
		return req, nil, err
	}
	if part, err = next(api.KernelPart); err != nil {
		return req, nil, err
	}
	return req, newUpload(w, r, part), nil
}
