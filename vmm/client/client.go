// Package client is the Go client of ramify's daemon. Cancelling a call's
// context cancels the request in the daemon too. A refusal is an [*api.Error].
//
// Wherever a VM is named, its name, its id or a unique prefix of its id will do.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

// origin is a placeholder: the transport dials the socket whatever the URL says.
const origin = "http://ramify"

// A Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	// Progress, if set before the first call, is told what long requests are doing.
	Progress func(api.Progress)

	http *http.Client
}

// New returns a client of the daemon at a Unix socket. It does not connect yet.
func New(socket string) *Client {
	return &Client{http: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, socket)
		},
		DisableCompression:    true,
		ExpectContinueTimeout: time.Minute,
	}}}
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Health returns when the daemon has answered.
func (c *Client) Health(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, origin+"/healthz", nil)
	if err != nil {
		return err
	}
	return c.do(req, new(api.Health))
}

// Status describes the daemon.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodGet, route("status"), nil)
}

// Shutdown suspends or discards the VMs, and then the daemon ends.
func (c *Client) Shutdown(ctx context.Context, req api.ShutdownRequest) (api.Shutdown, error) {
	return call[api.Shutdown](ctx, c, http.MethodPost, route("shutdown"), req)
}

// A path is the elements of a URL's path, unescaped.
type path []string

func route(elements ...string) path { return elements }

func (p path) url() (string, error) {
	var b strings.Builder
	b.WriteString(origin + "/" + api.Version)
	for _, element := range p {
		// No escaping keeps these from changing the route.
		if element == "" || element == "." || element == ".." || element == "/" {
			return "", &api.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf("%q is not a name", element)}
		}
		b.WriteString("/" + url.PathEscape(element))
	}
	return b.String(), nil
}

func (p path) request(ctx context.Context, method string, body io.Reader) (*http.Request, error) {
	u, err := p.url()
	if err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, method, u, body)
}

// call sends in, unless it is nil, as JSON, and decodes the answer.
func call[Out any](ctx context.Context, c *Client, method string, p path, in any) (out Out, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	req, err := p.request(ctx, method, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	req.Header.Set("Content-Type", "application/json")
	err = c.do(req, &out)
	return out, err
}

// upload streams body, but only once the daemon has found nothing else to refuse.
func upload[Out any](ctx context.Context, c *Client, method string, p path, mediaType string, body io.Reader) (out Out, err error) {
	req, err := p.request(ctx, method, io.NopCloser(body))
	if err != nil {
		return out, err
	}
	req.Header.Set("Content-Type", mediaType)
	req.Header.Set("Expect", "100-continue")
	err = c.do(req, &out)
	return out, err
}

func (c *Client) delete(ctx context.Context, p path) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, p, nil)
	return err
}

func (c *Client) do(req *http.Request, out any) error {
	req.Header.Set("Accept", "application/json, "+api.EventStream)
	resp, err := c.http.Do(req)
	if err != nil {
		return broken(req.Context(), err)
	}
	defer resp.Body.Close()

	status := resp.StatusCode
	var body []byte
	if resp.Header.Get("Content-Type") == api.EventStream {
		status, body, err = c.follow(resp.Body)
	} else {
		body, err = io.ReadAll(resp.Body)
	}
	switch {
	case err != nil:
		return broken(req.Context(), err)
	case status >= http.StatusMultipleChoices:
		return refusal(status, body)
	case status == http.StatusNoContent:
		return nil
	}
	if err := json.Unmarshal(body, out); err != nil {
		return fmt.Errorf("read the daemon's answer: %w", err)
	}
	return nil
}

// follow reports the progress in an event stream and returns its result.
func (c *Client) follow(stream io.Reader) (status int, body []byte, err error) {
	events := json.NewDecoder(stream)
	for {
		var raw json.RawMessage
		event := api.Event{Body: &raw}
		if err := events.Decode(&event); err != nil {
			return 0, nil, err
		}
		if event.Status != 0 {
			return event.Status, raw, nil
		}
		if event.Progress != nil && c.Progress != nil {
			c.Progress(*event.Progress)
		}
	}
}

func refusal(status int, body []byte) error {
	e := &api.Error{Status: status}
	if json.Unmarshal(body, e) != nil || e.Message == "" {
		e.Message = fmt.Sprintf("the daemon answered %d %s", status, http.StatusText(status))
	}
	return e
}

// refusalOf reads the refusal in a response that was expected to be a stream.
func refusalOf(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, api.MaxRequestBytes)) // the status alone will do
	return refusal(resp.StatusCode, body)
}

// broken explains a failure of the connection.
func broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	if source, ok := errors.AsType[sourceError](err); ok {
		return source.error
	}
	return fmt.Errorf("no answer from the daemon (daemon.log in its home may say why): %w", err)
}

// A source is a reader of the caller's, whose errors are not the daemon's fault.
type source struct{ io.Reader }

type sourceError struct{ error }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}
