package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// kinds gives each kind of error its status and code. The first match counts.
var kinds = []struct {
	err    error
	status int
	code   string
}{
	{errs.ErrInvalid, http.StatusBadRequest, api.CodeInvalid},
	{errs.ErrNotFound, http.StatusNotFound, api.CodeNotFound},
	{errs.ErrNameTaken, http.StatusConflict, api.CodeNameTaken},
	{errs.ErrConflict, http.StatusConflict, api.CodeConflict},
	{errs.ErrUnavailable, http.StatusServiceUnavailable, api.CodeUnavailable},
	{errs.ErrTimeout, http.StatusGatewayTimeout, api.CodeGuestTimeout},
	{wire.ErrProtocol, http.StatusBadGateway, api.CodeGuestError},
	{wire.ErrBroken, http.StatusBadGateway, api.CodeGuestError},
}

// Errorf returns an error for which package errs has no kind.
func Errorf(status int, code, format string, args ...any) error {
	return &api.Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// A bodyError is sent in a form of its own, and not in its dialect's.
type bodyError struct {
	error
	body any
}

func (e bodyError) Unwrap() error { return e.error }

// WithBody returns an error that is sent as body.
func WithBody(status int, message string, body any) error {
	return bodyError{&api.Error{Status: status, Message: message}, body}
}

func (d *Dialect) bodyOf(err error) any {
	if e, ok := errors.AsType[bodyError](err); ok {
		return e.body
	}
	return d.ErrorBody(Describe(err))
}

// Describe returns err as callers and the log get it. An error may quote a request or a
// guest, so each line of its message is made printable.
func Describe(err error) api.Error {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = wire.Printable(line)
	}
	described := api.Error{Message: strings.Join(lines, "\n")}
	described.Status, described.Code = classify(err)
	return described
}

func classify(err error) (status int, code string) {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e.Status, e.Code
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return kind.status, kind.code
		}
	}
	return http.StatusInternalServerError, api.CodeInternal
}

func statusOf(err error) int {
	status, _ := classify(err)
	return status
}
