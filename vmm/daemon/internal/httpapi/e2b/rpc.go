package e2b

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/connect"
)

const defaultKeepAlive = 50 * time.Second

// none is a message with no fields.
type none struct{}

// guestErrors gives what a guest refuses its code in an RPC, and its status elsewhere.
var guestErrors = []struct {
	err    error
	code   connect.Code
	status int
}{
	{fs.ErrNotExist, connect.NotFound, http.StatusNotFound},
	{syscall.ESRCH, connect.NotFound, http.StatusNotFound},
	{syscall.EEXIST, connect.AlreadyExists, http.StatusConflict},
	{wire.ErrUnknownUser, connect.Unauthenticated, http.StatusUnauthorized},
	{syscall.ENOSPC, connect.ResourceExhausted, http.StatusInsufficientStorage},
	{syscall.ENOBUFS, connect.ResourceExhausted, http.StatusTooManyRequests},
}

// inRPC gives an error of the guest's its code.
func inRPC(err error) error {
	for _, kind := range guestErrors {
		if errors.Is(err, errs.ErrInvalid) && errors.Is(err, kind.err) {
			return connect.Errorf(kind.code, "%v", err)
		}
	}
	return err
}

// inHTTP gives an error of the guest's its status.
func inHTTP(err error) error {
	for _, kind := range guestErrors {
		if errors.Is(err, errs.ErrInvalid) && errors.Is(err, kind.err) {
			return httpapi.Errorf(kind.status, string(kind.code), "%v", err)
		}
	}
	return err
}

// user is the one in the request's Basic authentication, which is no credential.
func (c call) user() string {
	name, _, _ := c.r.BasicAuth()
	return name
}

// unary returns the route of a method with one request and one response.
func unary[T any](s *service, method string, handle func(call, T) (any, error)) httpapi.Route {
	return s.traffic("POST "+envdPath+"/"+method, call.hasAccessToken, func(c call) error {
		req, err := httpapi.DecodeUpTo[T](c.w, c.r, connect.MaxMessage)
		if err == nil {
			err = c.w.OK(handle(c, req))
		}
		if err == nil || isGone(err) {
			return err
		}
		return connect.UnaryError(inRPC(err))
	})
}

// streaming returns the route of a method that streams in either direction.
func streaming(s *service, method string, handle func(call, *connect.Sender) error) httpapi.Route {
	return s.traffic("POST "+envdPath+"/"+method, call.hasAccessToken, func(c call) error {
		return connect.Stream(c.w, func(out *connect.Sender) error {
			err := handle(c, out)
			if isGone(err) { // the SDK then asks for the sandbox's health, and says what has happened
				return connect.Errorf(connect.Unavailable, "%v", err)
			}
			return inRPC(err)
		})
	}, httpapi.Stream)
}

// follow makes a call to the guest's agent that lasts for as long as the caller has asked.
func (c call) follow(do func(context.Context, wire.Client) error) error {
	timeout, err := connect.Timeout(c.r)
	if err != nil {
		return err
	}
	ctx := c.r.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, connect.Errorf(connect.DeadlineExceeded, "the call has reached its timeout"))
		defer cancel()
	}
	return c.Guests.WithAgent(ctx, c.vm.ID, do)
}

// keepAliveInterval is the one that the caller asks for.
func (c call) keepAliveInterval() time.Duration {
	if secs, err := strconv.ParseUint(c.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && secs > 0 {
		return time.Duration(secs) * time.Second
	}
	return defaultKeepAlive
}

// maxList bounds a list whose length the guest decides.
const maxList = 32 << 20

// A jsonList is such a list. It counts against the daemon's buffers.
type jsonList struct{ items *httpapi.Buffer }

func (c call) newList() jsonList { return jsonList{c.w.NewBuffer(maxList)} }

func (l jsonList) add(item any) error {
	_, err := l.items.Write(append(httpapi.Encode(item), ','))
	if errors.Is(err, httpapi.ErrTooLarge) {
		return connect.Errorf(connect.InvalidArgument, "the list is larger than %d MiB; ask for less at a time", maxList>>20)
	}
	return err
}

// MarshalJSON implements [json.Marshaler].
func (l jsonList) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, "[%s]", bytes.TrimSuffix(l.items.Bytes(), []byte(","))), nil
}
