package emuhost

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// window is how much one stream may have in flight, and so how much a stalled reader can pin.
	window = 1 << 20

	// forever turns off a timeout that yamux insists on. An emulated CPU on a loaded machine can stand still for any time,
	// and a side that dies is noticed by its port closing.
	forever = 100 * 365 * 24 * time.Hour
)

// A channel carries many connections over one port. Either side may open them.
//
// yamux can end only one direction of a stream. So that a writer learns that nobody reads any more, each side also sends
// the stream's id on a stream of hang-ups when it closes the connection.
type channel struct {
	session *yamux.Session
	hangUps *yamux.Stream
	watcher sync.WaitGroup

	mu    sync.Mutex
	links map[uint32]*link // connections that at least one side still holds; guarded by mu
}

// A link is what both ends of a connection know of each other. A hang-up can overtake the acceptance of its stream, so
// whichever comes first makes the link.
type link struct {
	gone     chan struct{} // closed when the other side has closed the connection
	stream   *yamux.Stream // nil until accepted; guarded by channel.mu
	released int           // how many sides have closed; guarded by channel.mu
}

// newChannel takes over port. The side inside speaks first, because the port drops what arrives before it is open.
func newChannel(port io.ReadWriteCloser, inside bool) (*channel, error) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = forever
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.MaxStreamWindowSize = window
	config.LogOutput = io.Discard

	begin, first := yamux.Server, (*yamux.Session).AcceptStream
	if inside {
		begin, first = yamux.Client, (*yamux.Session).OpenStream
	}
	session, err := begin(port, config)
	if err != nil {
		_ = port.Close()
		return nil, fmt.Errorf("open the channel: %w", err)
	}
	hangUps, err := first(session)
	if err != nil {
		_ = session.Close()
		return nil, fmt.Errorf("open the channel: %w", err)
	}
	c := &channel{session: session, hangUps: hangUps, links: make(map[uint32]*link)}
	c.watcher.Go(c.watchHangUps)
	return c, nil
}

// close breaks every connection. What they have already received can still be read.
func (c *channel) close() {
	_ = c.session.Close()
	c.watcher.Wait()
}

// open starts a connection and says what it is for.
func (c *channel) open(req request) (*conn, error) {
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBroken, err)
	}
	conn := c.adopt(stream)
	if err := writeJSON(conn, frameRequest, req); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w: %w", errBroken, err)
	}
	return conn, nil
}

// accept waits for a connection from the other side. Its first frame is a request.
func (c *channel) accept() (*conn, error) {
	stream, err := c.session.AcceptStream()
	if err != nil {
		return nil, err
	}
	return c.adopt(stream), nil
}

func (c *channel) adopt(stream *yamux.Stream) *conn {
	c.mu.Lock()
	l := c.linkLocked(stream.StreamID())
	l.stream = stream
	gone := l.released > 0
	c.mu.Unlock()
	if gone {
		_ = stream.Close()
	}
	return &conn{Conn: stream, channel: c, id: stream.StreamID(), gone: l.gone, closed: make(chan struct{})}
}

func (c *channel) linkLocked(id uint32) *link {
	l := c.links[id]
	if l == nil {
		l = &link{gone: make(chan struct{})}
		c.links[id] = l
	}
	return l
}

// release notes that one side has closed a connection.
func (c *channel) release(id uint32) link {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.linkLocked(id)
	if l.released++; l.released == 2 {
		delete(c.links, id)
	}
	return *l
}

func (c *channel) watchHangUps() {
	var id [4]byte
	for {
		if _, err := io.ReadFull(c.hangUps, id[:]); err != nil {
			return
		}
		l := c.release(binary.BigEndian.Uint32(id[:]))
		if isClosed(l.gone) { // the other side has lost count of its connections
			_ = c.session.Close()
			return
		}
		close(l.gone)
		if l.stream != nil {
			_ = l.stream.Close() // fails the writes of this side, also one that is waiting
		}
	}
}

// A conn is one connection on a channel. It behaves as a Unix socket does: CloseWrite ends one direction, and after Close
// the other side reads what was sent and cannot write.
type conn struct {
	net.Conn // a yamux stream, whose Close ends only the writing direction

	channel *channel
	id      uint32
	gone    <-chan struct{} // closed by the other side's Close
	closed  chan struct{}   // closed by Close
	closing sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	if isClosed(c.closed) {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	if err != nil && isClosed(c.closed) {
		err = net.ErrClosed
	}
	return n, err
}

// CloseWrite gives the other side an end of file.
func (c *conn) CloseWrite() error { return c.Conn.Close() }

// Close ends both directions. The other side responds to the hang-up with its own end of file, which frees the stream.
func (c *conn) Close() error {
	c.closing.Do(func() {
		close(c.closed)
		_ = c.SetReadDeadline(time.Unix(1, 0))
		// Both writes fail only on a broken channel, which has closed everything.
		_ = c.Conn.Close()
		_, _ = c.channel.hangUps.Write(binary.BigEndian.AppendUint32(nil, c.id))
		c.channel.release(c.id)
	})
	return nil
}

// awaitHangUp waits until the other side has closed the connection, the channel has broken, or stop is closed.
func (c *conn) awaitHangUp(stop <-chan struct{}) {
	select {
	case <-c.gone:
	case <-c.channel.session.CloseChan():
	case <-stop:
	}
}

// untilHangUp returns a context that also ends when [conn.awaitHangUp] would return.
func (c *conn) untilHangUp(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		c.awaitHangUp(ctx.Done())
		cancel()
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
