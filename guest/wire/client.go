package wire

import (
	"context"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"
)

// cancelGrace is how long a cancelled call waits for the guest to confirm that the work has
// stopped. Only a paused or hung guest takes that long.
const cancelGrace = 2 * time.Second

// A Client calls the agent of one guest. It is safe for concurrent use, and never repeats a call
// that has effects. An error from the agent is a [*GuestError].
//
// A call returns when its context ends, with two provisos. It waits for a Write in progress on a
// writer that it was given, so that none happens after it has returned. And it does not wait for
// a Read in progress on a reader that it was given; what that Read yields is dropped.
type Client struct {
	// Dial connects to the agent's [Port]. Close must interrupt the connection's Read and Write.
	Dial func(context.Context) (io.ReadWriteCloser, error)
}

// A call is one request, its streams and its response.
type call struct {
	kind              kind
	request, response message

	input          io.Reader
	stdout, stderr io.Writer
	signals        <-chan syscall.Signal
	resizes        <-chan WindowSize
	item           func(payload []byte) error
}

// outlivesConnection reports whether only a cancel frame stops a request.
func (k kind) outlivesConnection() bool { return k == kindExec || k == kindEval }

func (c Client) do(ctx context.Context, cl call) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	conn, err := c.Dial(ctx)
	if err != nil {
		return fmt.Errorf("connect to the guest's agent: %w", err)
	}
	ctx, abort := context.WithCancelCause(ctx)
	x := &exchange{
		call:      cl,
		frames:    newFramer(conn),
		abort:     abort,
		closeConn: sync.OnceFunc(func() { _ = conn.Close() }),
		done:      make(chan struct{}),
	}
	defer x.close()
	x.frames.checkFrame = func(k kind, length int) error { return cl.checkFrame(ctx, k, length) }

	// Encoding follows the dial, so that a time of day in the request is fresh.
	request, err := encode(cl.request)
	if err != nil {
		return err
	}
	sent := make(chan struct{})
	x.helpers.Go(func() { x.stopOnCancel(ctx, sent) })
	err = x.frames.send(cl.kind, request)
	close(sent)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrBroken, err)
	} else {
		err = x.runStreams(ctx)
	}
	if ctx.Err() != nil && (err != nil || x.outputCut) {
		return context.Cause(ctx)
	}
	return err
}

// An exchange is a call in progress, on the host.
type exchange struct {
	call
	frames    *framer
	abort     context.CancelCauseFunc
	closeConn func()
	done      chan struct{}
	helpers   sync.WaitGroup
	outputCut bool
}

func (x *exchange) close() {
	close(x.done)
	x.closeConn()
	x.helpers.Wait()
	x.abort(nil)
}

func (x *exchange) stopOnCancel(ctx context.Context, requestSent <-chan struct{}) {
	select {
	case <-x.done:
		return
	case <-ctx.Done():
	}
	if x.kind.outlivesConnection() {
		x.helpers.Go(func() {
			<-requestSent
			_ = x.frames.send(kindCancel, nil) // runStreams reports a broken connection
		})
		select {
		case <-x.done:
		case <-time.After(cancelGrace):
		}
	}
	x.closeConn()
}

// runStreams runs the call's streams until the guest's last frame.
func (x *exchange) runStreams(ctx context.Context) error {
	credit := newCredit()
	if x.input != nil {
		go x.sendInput(credit) // not waited for: nothing can interrupt the caller's Read
	}
	if x.signals != nil || x.resizes != nil {
		x.helpers.Go(x.sendEvents)
	}
	for {
		k, payload, err := x.frames.receive()
		if err != nil {
			return err
		}
		switch k {
		case kindStdout:
			x.deliver(ctx, x.stdout, payload)
		case kindStderr:
			x.deliver(ctx, x.stderr, payload)
		case kindCredit:
			credit.grant()
		case kindItems:
			if x.item == nil {
				return fmt.Errorf("%w: unexpected items", ErrProtocol)
			} else if err := x.item(payload); err != nil {
				return err
			}
		case kindResponse:
			return decode(payload, x.response)
		case kindFailure:
			failure := new(GuestError)
			if err := decode(payload, failure.fields); err != nil {
				return err
			}
			return failure
		default:
			return fmt.Errorf("%w: unexpected frame of kind %d", ErrProtocol, k)
		}
	}
}

func (x *exchange) deliver(ctx context.Context, w io.Writer, p []byte) {
	if w == nil {
		return
	}
	if ctx.Err() != nil {
		x.outputCut = true
	} else if _, err := w.Write(p); err != nil {
		x.outputCut = true
		x.abort(fmt.Errorf("write the guest's output: %w", err))
	}
}

func (x *exchange) sendEvents() {
	signals, resizes := x.signals, x.resizes
	for {
		var err error
		select {
		case <-x.done:
			return
		case signal, ok := <-signals:
			if !ok {
				signals = nil
				continue
			}
			err = x.sendMessage(kindSignal, func(c *codec) { number(c, &signal) })
		case size, ok := <-resizes:
			if !ok {
				resizes = nil
				continue
			}
			err = x.sendMessage(kindResize, size.fields)
		}
		if err != nil {
			return // runStreams reports a broken connection
		}
	}
}

func (x *exchange) sendMessage(k kind, m message) error {
	payload, err := encode(m)
	if err != nil {
		return err
	}
	return x.frames.send(k, payload)
}
