package api

import "errors"

// Error is the body of every error response.
type Error struct {
	// Message is for people, and its words may change.
	Message string `json:"error"`
	// Code is for programs. It is empty if the error did not come from the daemon's API.
	Code string `json:"code,omitempty"`
	// Status is the HTTP status code. It is not part of the body.
	Status int `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// HasCode reports whether err is, or wraps, an [Error] with that code.
func HasCode(err error, code string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// The codes of an [Error], each with its HTTP status. Later releases may add more.
const (
	CodeInvalid        = "invalid"         // 400: the request is wrong in itself
	CodeUnauthorized   = "unauthorized"    // 401: the token is missing or wrong
	CodeForbidden      = "forbidden"       // 403: the Host or the Origin is foreign
	CodeNotFound       = "not_found"       // 404: what the request names does not exist
	CodeNoRoute        = "no_route"        // 404 or 405: the daemon has no such path, or no such method for it
	CodeRequestTimeout = "request_timeout" // 408: the request's body came too slowly
	CodeConflict       = "conflict"        // 409: the present state does not allow the request
	CodeNameTaken      = "name_taken"      // 409: another VM has the name
	CodeTooLarge       = "too_large"       // 413: the request's body is too large
	CodeInternal       = "internal"        // 500: the daemon failed
	CodeGuestError     = "guest_error"     // 502: the guest's response was malformed or broke off
	CodeUnavailable    = "unavailable"     // 503: a limit was reached, or the daemon is shutting down
	CodeGuestTimeout   = "guest_timeout"   // 504: the guest did not respond in time
)
