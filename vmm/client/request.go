package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// maxResponse bounds a response that is decoded whole. The largest is a command's collected
// output, in which a byte can take six.
const maxResponse = 256 << 20

var errLongResponse = fmt.Errorf("it is over the limit of %d MiB", maxResponse>>20)

// A path is the elements of a URL's path, unescaped, and its query.
type path struct {
	elements []string
	query    url.Values
}

// route is a path below the API's version.
func route(elements ...string) path {
	return path{elements: append([]string{api.Version}, elements...), query: url.Values{}}
}

func topLevel(name string) path { return path{elements: []string{name}} }

func (p path) with(key string, value any) path {
	p.query.Add(key, fmt.Sprint(value))
	return p
}

func (c *Client) url(p path) (string, error) {
	var b strings.Builder
	b.WriteString(c.origin)
	for _, element := range p.elements {
		// No escaping keeps these from changing the route.
		if element == "" || element == "." || element == ".." || element == "/" {
			return "", &api.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf("%q is not a name", element)}
		}
		b.WriteString("/" + url.PathEscape(element))
	}
	if len(p.query) > 0 {
		b.WriteString("?" + p.query.Encode())
	}
	return b.String(), nil
}

func (c *Client) request(ctx context.Context, method string, p path, body io.Reader) (*http.Request, error) {
	u, err := c.url(p)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, u, body)
	if err != nil {
		return nil, err
	}
	req.Header = c.header.Clone()
	return req, nil
}

// jsonRequest has in as its body, unless that is nil.
func (c *Client) jsonRequest(ctx context.Context, method string, p path, in any) (_ *http.Request, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	req, err := c.request(ctx, method, p, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	return req, nil
}

// call sends a [Client.jsonRequest], and decodes the response.
func call[Out any](ctx context.Context, c *Client, method string, p path, in any) (out Out, err error) {
	req, err := c.jsonRequest(ctx, method, p, in)
	if err != nil {
		return out, err
	}
	err = c.do(req, &out)
	return out, err
}

// upload streams body, but only once the daemon has found nothing else to refuse.
func upload[Out any](ctx context.Context, c *Client, method string, p path, mediaType string, body io.Reader) (out Out, err error) {
	req, err := c.uploadRequest(ctx, method, p, mediaType, body)
	if err != nil {
		return out, err
	}
	err = c.do(req, &out)
	return out, err
}

func (c *Client) uploadRequest(ctx context.Context, method string, p path, mediaType string, body io.Reader) (*http.Request, error) {
	req, err := c.request(ctx, method, p, io.NopCloser(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", mediaType)
	req.Header.Set("Expect", "100-continue")
	return req, nil
}

func (c *Client) delete(ctx context.Context, p path) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, p, nil)
	return err
}

// download streams a response to w.
func (c *Client) download(ctx context.Context, p path, w io.Writer) error {
	return c.stream(ctx, p, func(body io.Reader) error {
		_, err := io.Copy(w, body)
		return err
	})
}

// stream calls use with a response's body as it arrives.
func (c *Client) stream(ctx context.Context, p path, use func(io.Reader) error) error {
	req, err := c.request(ctx, http.MethodGet, p, nil)
	if err != nil {
		return err
	}
	return c.streamResponse(req, use)
}

func (c *Client) streamResponse(req *http.Request, use func(io.Reader) error) error {
	ctx := req.Context()
	resp, err := c.http.Do(req)
	if err != nil {
		return c.connectionError(ctx, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return responseError(resp)
	}
	err = use(source{resp.Body})
	if cut, ok := errors.AsType[sourceError](err); ok {
		return cmp.Or(ctx.Err(), fmt.Errorf("the response broke off (the daemon's log may say why): %w", cut.error))
	}
	return err
}

func (c *Client) do(req *http.Request, out any) error {
	req.Header.Set("Accept", "application/json, "+api.EventStream)
	resp, err := c.http.Do(req)
	if err != nil {
		return c.connectionError(req.Context(), err)
	}
	defer resp.Body.Close()

	status := resp.StatusCode
	var body []byte
	if resp.Header.Get("Content-Type") == api.EventStream {
		status, body, err = c.follow(resp.Body)
	} else {
		body, err = io.ReadAll(&bounded{resp.Body, maxResponse})
	}
	switch {
	case err != nil:
		return c.connectionError(req.Context(), err)
	case status >= http.StatusMultipleChoices:
		return decodeError(status, body)
	case status == http.StatusNoContent:
		return nil
	}
	if err := json.Unmarshal(body, out); err != nil {
		return fmt.Errorf("read the daemon's response: %w", err)
	}
	return nil
}

// follow reports the progress in an event stream and returns its result.
func (c *Client) follow(stream io.Reader) (status int, body []byte, err error) {
	limited := &bounded{r: stream}
	events := json.NewDecoder(limited)
	for {
		limited.left = maxResponse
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

// A bounded reader fails where [io.LimitReader] would return io.EOF.
type bounded struct {
	r    io.Reader
	left int
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if b.left -= n; b.left < 0 {
		return 0, errLongResponse
	}
	return n, err
}

func decodeError(status int, body []byte) error {
	e := &api.Error{Status: status}
	if json.Unmarshal(body, e) != nil || e.Message == "" {
		e.Message = fmt.Sprintf("the daemon responded with %d %s", status, http.StatusText(status))
	}
	return e
}

// responseError reads the error in a response that was expected to be a stream.
func responseError(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, api.MaxRequestBytes)) // the status alone will do
	return decodeError(resp.StatusCode, body)
}

// connectionError explains a failure of the connection.
func (c *Client) connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	if source, ok := errors.AsType[sourceError](err); ok {
		return source.error
	}
	return fmt.Errorf("no response from %s: %w", c.peer, err)
}

// A source marks its reader's errors, to tell them from those of the copy's other end.
type source struct{ io.Reader }

type sourceError struct{ error }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}
