package emuhost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// lingerTime is how long a client gets to read what is left of its reply once the server has returned.
// A shutdown waits this long for a download that has stalled.
const lingerTime = 3 * time.Second

// A bridge is the relay's end of the channel.
type bridge struct {
	options *Options
	channel *channel
	stop    <-chan struct{} // closed when the server is to stop
	ready   func()

	netProxy netProxy

	tasks  sync.WaitGroup
	broken context.Context // ends with the channel, and is the lifetime of all that the bridge does

	mu     sync.Mutex
	result serverResult // guarded by mu
}

// A serverResult is how the server ended.
type serverResult struct {
	returned bool // false if it crashed or never started
	err      error
}

// runBridge serves the channel on port until that closes. The server is asked to stop when ctx ends.
func runBridge(ctx context.Context, port io.ReadWriteCloser, o *Options, ready func()) serverResult {
	channel, err := newChannel(port, false)
	if err != nil {
		return serverResult{}
	}
	// The server may still need the real host while it stops.
	broken, breakOff := context.WithCancel(context.WithoutCancel(ctx))
	b := &bridge{options: o, channel: channel, stop: ctx.Done(), ready: ready, broken: broken}
	for {
		c, err := channel.accept()
		if err != nil {
			break
		}
		b.tasks.Go(func() { b.handle(c) })
	}
	breakOff()
	closeListeners(o.Listeners)
	channel.close()
	b.tasks.Wait()
	return b.result
}

func (b *bridge) handle(c *conn) {
	defer c.Close()
	var req request
	if readJSON(c, frameRequest, &req) != nil {
		return
	}
	switch req.Op {
	case opControl:
		names := slices.Sorted(maps.Keys(b.options.Listeners))
		if writeJSON(c, frameHello, hello{names, b.options.Settings}) == nil {
			c.awaitHangUp(b.stop)
		}
	case opReady:
		for name, listener := range b.options.Listeners {
			b.tasks.Go(func() { b.forward(name, listener) })
		}
		b.ready()
	case opFinish:
		var o outcome
		if readJSON(c, frameOutcome, &o) == nil {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.result = serverResult{returned: true, err: o.err()}
		}
	case opTime:
		serveTime(c)
	case opFree:
		serveFree(c, b.options.Dir)
	case opDialTCP, opDialUDP, opResolve, opSearchNames, opAddresses, opListen, opAccept:
		b.netProxy.serve(b.broken, b.options.Network, req, c)
	case opResolveFolder, opResolveAllowedFolder, opStartFolderServer:
		serveFolderCall(b.broken, b.options.Host, req, c)
	default:
		serveHostCall(b.broken, b.options, req, c)
	}
}

// forward carries a listener's connections inwards until Accept fails. The daemon's listeners retry by themselves.
func (b *bridge) forward(name string, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				_, _ = fmt.Fprintf(b.options.Log, "relay: listener %s has failed: %v\n", name, err)
			}
			return
		}
		b.tasks.Go(func() { b.relayClient(name, client) })
	}
}

func (b *bridge) relayClient(name string, client net.Conn) {
	inner, err := b.channel.open(request{opConnect, name})
	if err != nil {
		_ = client.Close()
		return
	}
	defer context.AfterFunc(b.broken, func() { _ = client.SetWriteDeadline(time.Now().Add(lingerTime)) })()
	proxy(client, inner)
}

func closeListeners(listeners map[string]net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close()
	}
}
