package emuhost

import (
	"context"
	"fmt"
	"io"
)

// remoteHost is the real host as the server sees it. Each call has its own connection, and closing that cancels the call.
type remoteHost struct{ channel *channel }

func (h remoteHost) Prepare(ctx context.Context, asset string, progress func(string)) (string, error) {
	return h.outcome(ctx, request{opPrepare, asset}, progress)
}

func (h remoteHost) Open(ctx context.Context, asset string) (io.ReadCloser, error) {
	return h.fetch(ctx, request{opOpen, asset}, nil)
}

func (h remoteHost) MakeImage(ctx context.Context, src io.Reader) (io.ReadCloser, error) {
	return h.fetch(ctx, request{Op: opMakeImage}, src)
}

func (h remoteHost) OpenFile(ctx context.Context, path string) (io.ReadCloser, error) {
	return h.fetch(ctx, request{opOpenFile, path}, nil)
}

// outcome makes a call that responds with its outcome alone.
func (h remoteHost) outcome(ctx context.Context, req request, progress func(string)) (string, error) {
	c, err := h.call(ctx, req)
	if err != nil {
		return "", err
	}
	defer c.Close()
	result, err := readOutcome(c.conn, progress)
	return result, c.explain(err)
}

// fetch makes a call that responds with content or with the drive that holds it, sending src first if there is one.
func (h remoteHost) fetch(ctx context.Context, req request, src io.Reader) (io.ReadCloser, error) {
	c, err := h.call(ctx, req)
	if err != nil {
		return nil, err
	}
	if src != nil {
		// The outcome tells of any failure: the relay has src's error, or has refused the content and hung up.
		_ = writeContent(c.conn, src)
	}
	drive, err := readOutcome(c.conn, nil)
	if err == nil && drive == "" {
		return c, nil
	}
	_ = c.Close()
	if err != nil {
		return nil, c.explain(err)
	}
	f, err := openDrive(drive)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (h remoteHost) call(ctx context.Context, req request) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := h.channel.open(req)
	if err != nil {
		return nil, err
	}
	return &call{
		conn:    conn,
		content: contentReader{r: conn},
		cause:   func() error { return context.Cause(ctx) },
		detach:  context.AfterFunc(ctx, func() { _ = conn.Close() }),
	}, nil
}

// A call is one call in progress, and then the content that it returned. Both end with the caller's context.
type call struct {
	conn    *conn
	content contentReader
	cause   func() error
	detach  func() bool
}

func (c *call) Read(p []byte) (int, error) {
	n, err := c.content.Read(p)
	return n, c.explain(err)
}

func (c *call) Close() error {
	c.detach()
	return c.conn.Close()
}

// explain blames the context for an error that came of its closing the connection.
func (c *call) explain(err error) error {
	if err != nil {
		if cause := c.cause(); cause != nil {
			return cause
		}
	}
	return err
}

// serveHostCall serves one of remoteHost's calls on the relay's side. Writes fail only when the caller has gone.
func serveHostCall(ctx context.Context, o *Options, req request, c *conn) {
	ctx, stop := c.untilHangUp(ctx)
	defer stop()

	var (
		host    = o.Host
		key     string
		content io.ReadCloser
		err     error
	)
	switch {
	case host == nil:
		err = fmt.Errorf("%s: the relay offers nothing of the real host", req.Op)
	case req.Op == opPrepare:
		key, err = host.Prepare(ctx, req.Arg, func(line string) { _ = writeJSON(c, frameProgress, line) })
	case req.Op == opOpen:
		if content, err = host.Open(ctx, req.Arg); isFile(content, o.kernel) {
			_ = content.Close() // only read
			key, content = kernelDrive, nil
		}
	case req.Op == opOpenFile:
		content, err = host.OpenFile(ctx, req.Arg)
	case req.Op == opMakeImage:
		src := &contentReader{r: c}
		if content, err = host.MakeImage(ctx, src); err == nil {
			// An archive may end before its stream does, and the caller reads nothing until it has sent all.
			_, _ = io.Copy(io.Discard, src)
		}
	default:
		err = fmt.Errorf("the relay knows no operation %q", req.Op)
	}
	_ = writeOutcome(c, key, err)
	if err == nil && content != nil {
		defer content.Close()
		_ = writeContent(c, content)
	}
}
