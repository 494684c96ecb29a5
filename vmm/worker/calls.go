package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// A handler decodes the request of one method and serves it.
type handler func(ctx context.Context, c *call, request []byte) (workerrpc.Response, error)

// handlers holds them by their methods' Op.
type handlers map[string]handler

func (s *server) newHandlers() handlers {
	h := handlers{}
	query(h, workerrpc.Describe, describe)
	action(h, workerrpc.Boot, s.boot)
	action(h, workerrpc.Restore, s.restore)
	action(h, workerrpc.Rebase, s.rebase)
	query(h, workerrpc.WorkingSet, s.workingSet)
	query(h, workerrpc.Latest, s.latest)
	query(h, workerrpc.Capture, s.capture)
	action(h, workerrpc.Handshake, s.handshake)
	action(h, workerrpc.Ping, s.ping)
	action(h, workerrpc.Resume, s.resume)
	action(h, workerrpc.Stall, s.stall)
	action(h, workerrpc.Park, s.park)
	action(h, workerrpc.Wake, s.wake)
	query(h, workerrpc.Exec, s.exec)
	action(h, workerrpc.Agent, s.connectAgent)
	action(h, workerrpc.Broker, s.connectBroker)
	action(h, workerrpc.Connect, s.connectPort)
	action(h, workerrpc.Console, s.console)
	action(h, workerrpc.Watch, s.trace)
	query(h, workerrpc.Wait, s.wait)
	query(h, workerrpc.DeviceFault, s.deviceFault)
	action(h, workerrpc.AwaitFlush, s.overlays.awaitFlush)
	action(h, workerrpc.DiskCommitted, s.overlays.committed)
	query(h, workerrpc.AbsentBlock, s.absent.next)
	action(h, workerrpc.SetRateLimit, s.setRateLimit)
	action(h, workerrpc.SetFolderServer, s.setFolderServer)
	return h
}

// query adds a method that has results.
func query[Req any, Resp workerrpc.Response](h handlers, m workerrpc.Method[Req, Resp], serve func(context.Context, *call, Req) (Resp, error)) {
	// The first use of a type with package json is slow, and a spare worker has the time now.
	_, _ = json.Marshal([]any{new(Req), new(Resp)})
	h[m.Op] = func(ctx context.Context, c *call, text []byte) (workerrpc.Response, error) {
		var request Req
		if err := json.Unmarshal(text, &request); err != nil {
			return nil, fmt.Errorf("%w: %w", workerrpc.ErrMalformed, err)
		}
		return serve(ctx, c, request)
	}
}

// action adds a method that has no results.
func action[Req any](h handlers, m workerrpc.Method[Req, workerrpc.Status], serve func(context.Context, *call, Req) error) {
	query(h, m, func(ctx context.Context, c *call, request Req) (workerrpc.Status, error) {
		return workerrpc.Status{}, serve(ctx, c, request)
	})
}

// A call is one request being served.
type call struct {
	attached workerrpc.Attachment
	conn     *net.UnixConn
	// followUps has the caller's later messages, and is closed when it hangs up.
	followUps <-chan workerrpc.Attachment
	responded bool
}

// respond is for a handler that attaches files or goes on afterwards. What that returns is not sent.
func (c *call) respond(response workerrpc.Response, a workerrpc.Attachment) error {
	c.responded = true
	return workerrpc.Send(c.conn, response, a)
}

// accept reports success to a caller that then uses the connection as a stream.
func (c *call) accept() error { return c.respond(workerrpc.Status{}, workerrpc.Attachment{}) }

func (h handlers) serve(conn *net.UnixConn) {
	defer conn.Close()
	op, request, attached, err := workerrpc.ReceiveRequest(conn)
	if err != nil {
		return
	}
	c := &call{conn: conn, attached: attached}
	defer func() { c.attached.Close() }() // less those that the handler has taken
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// These two read the connection themselves.
	if op != workerrpc.Agent.Op && op != workerrpc.Broker.Op {
		c.followUps = readFollowUps(ctx, conn, cancel)
	}
	var response workerrpc.Response
	if serve := h[op]; serve != nil {
		response, err = serve(ctx, c, request)
	} else {
		err = workerrpc.Unsupported(op)
	}
	if err != nil {
		response = workerrpc.StatusOf(err)
	}
	if !c.responded {
		_ = c.respond(response, workerrpc.Attachment{}) // fails only if the caller has gone
	}
}

// readFollowUps calls hungUp when the caller closes the connection.
func readFollowUps(ctx context.Context, conn *net.UnixConn, hungUp func()) <-chan workerrpc.Attachment {
	followUps := make(chan workerrpc.Attachment)
	go func() {
		defer close(followUps)
		defer hungUp()
		for {
			a, err := workerrpc.Receive(conn, &workerrpc.Empty{}, workerrpc.WithManifest)
			if err != nil {
				return
			}
			select {
			case followUps <- a:
			case <-ctx.Done():
				a.Close()
				return
			}
		}
	}()
	return followUps
}

func (s *server) setRateLimit(_ context.Context, _ *call, request workerrpc.RateLimitRequest) error {
	s.machine.SetRateLimit(devices.RateLimit(request))
	return nil
}

func describe(_ context.Context, c *call, _ workerrpc.Empty) (workerrpc.DescribeResponse, error) {
	response := workerrpc.DescribeResponse{Version: workerrpc.Current}
	return response, c.respond(response, workerrpc.Attachment{Files: []*os.File{os.Stderr}})
}
