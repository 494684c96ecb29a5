package peer

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const dialTimeout = 15 * time.Second

// A caller is a source's end of a link. It reads all the while, so that the target's refusal ends a long write.
type caller struct {
	*link
	responses chan response
	ctx       context.Context // ends, with the reason, when the link does
	fail      context.CancelCauseFunc
}

func (s *Service) call(ctx context.Context, to record.Departure) (*caller, error) {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	l, err := s.connect(dialing, to)
	if err != nil {
		return nil, syncutil.Cause(ctx, err)
	}
	c := &caller{link: l, responses: make(chan response, 2)}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	context.AfterFunc(c.ctx, func() { _ = l.conn.Close() }) // nothing more is to be sent
	go c.read()
	return c, nil
}

func (c *caller) read() {
	defer close(c.responses)
	for c.ctx.Err() == nil {
		r, err := receive[response](c.link)
		if r.received = time.Now(); err != nil {
			c.fail(errs.Unavailable("the connection to the target broke: %v", err))
			return
		} else if r.Error != "" {
			c.fail(refusal(r.Error))
			return
		}
		select {
		case c.responses <- r:
		case <-c.ctx.Done():
		}
	}
}

func refusal(text string) error {
	return errs.Conflict("the target says: %.2000s", wire.Printable(text))
}

// await returns the response to what has just been sent, unless that failed.
func (c *caller) await(sendErr error) (response, error) {
	if _, broke := errors.AsType[*net.OpError](sendErr); broke {
		c.fail(errs.Unavailable("the connection to the target broke: %v", sendErr))
	} else if sendErr != nil {
		c.fail(sendErr)
	}
	defer time.AfterFunc(c.timeout, func() { c.fail(errs.Unavailable("the target has not responded for %v", c.timeout)) }).Stop()
	if r, ok := <-c.responses; ok && sendErr == nil {
		return r, nil
	}
	return response{}, context.Cause(c.ctx)
}

// endWith fails the link if ctx ends before stop is called.
func (c *caller) endWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.fail(context.Cause(ctx)) })
}

func (c *caller) Close() { c.fail(net.ErrClosed) }

func (s *Service) connect(ctx context.Context, to record.Departure) (_ *link, err error) {
	u, err := url.Parse(to.URL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
		return nil, errs.Invalid("the target's URL must be https://HOST:PORT")
	}
	config := &tls.Config{ServerName: u.Hostname()}
	if to.CA != "" {
		if config.RootCAs, err = api.ParseCA([]byte(to.CA)); err != nil {
			return nil, errs.Invalid("%v", err)
		}
	}
	conn, err := s.dial(ctx, u)
	if err != nil {
		return nil, err
	}
	defer syncutil.CloseWhenDone(ctx, conn)()
	if u.Scheme == "https" {
		conn = tls.Client(conn, config)
	}
	if err := upgrade(conn, u, to.Grant); err != nil {
		_ = conn.Close() // it has failed already
		return nil, err
	}
	return newLink(conn, conn), nil
}

func (s *Service) dial(ctx context.Context, u *url.URL) (conn net.Conn, err error) {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil {
		port = map[string]uint64{"http": 80, "https": 443}[u.Scheme]
	}
	addrs, err := hostio.LookUp(ctx, s.network, u.Hostname())
	for _, addr := range addrs {
		if u.Scheme != "https" && !addr.IsLoopback() {
			return nil, errs.Invalid("a VM goes to another machine only over TLS; start the target with --tls-cert, and give its URL with https://")
		}
		if conn, err = s.network.Dial(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port))); err == nil {
			return conn, nil
		}
	}
	return nil, errs.Unavailable("the source cannot reach %s: %v", u.Host, err)
}

func upgrade(conn net.Conn, u *url.URL, grant string) error {
	req := &http.Request{Method: http.MethodGet, URL: u.JoinPath("/", api.Version, "arrivals"), Header: http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {Protocol}, "Authorization": {"Bearer " + grant},
	}}
	req.URL, _ = url.Parse(req.URL.String()) // which makes its path absolute
	head := &io.LimitedReader{R: conn, N: maxMessage}
	in := bufio.NewReader(head)
	if err := req.Write(conn); err != nil {
		return errs.Unavailable("the source cannot reach %s: %v", u.Host, err)
	}
	reply, err := http.ReadResponse(in, req)
	if err != nil {
		return errs.Unavailable("the source got no response from %s: %.200s", u.Host, wire.Printable(err.Error()))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		var refused api.Error
		_ = json.NewDecoder(reply.Body).Decode(&refused) // then the status must do
		return refusal(fmt.Sprintf("%s (%d)", refused.Message, reply.StatusCode))
	}
	return nil // the target speaks only when asked, so nothing was read ahead
}
