package broker

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

// maxFlows is above a worker's own limit, as a flow's end takes a moment to show here.
const maxFlows = 320

var errTooManyFlows = errors.New("the VM has too many UDP flows")

// flows relays one worker's datagrams. Whoever holds a UDP socket can send to any
// address, connected or not, and no seccomp filter sees which. So the worker gets a
// socket that reaches only the relay.
type flows struct{ errgroup.Group }

// shield takes over conn, and returns what a worker may have in its place.
func (f *flows) shield(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if _, ok := conn.(*net.UDPConn); !ok {
		return conn, nil
	}
	ours, theirs, err := unixsock.Pair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if !f.TryGo(func() error { return relay(ctx, ours, conn) }) {
		return nil, errors.Join(errTooManyFlows, conn.Close(), ours.Close(), theirs.Close())
	}
	return theirs, nil
}

func relay(ctx context.Context, worker, outside net.Conn) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	carry := func(to, from net.Conn) {
		defer end()
		datagram := make([]byte, math.MaxUint16)
		for {
			n, err := from.Read(datagram)
			if err != nil {
				return
			}
			if n > 0 { // the worker would take an empty one for the end
				_, _ = to.Write(datagram[:n]) // a datagram may be lost
			}
		}
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { carry(outside, worker) })
	pumps.Go(func() { carry(worker, outside) })
	<-ctx.Done()
	_, _ = worker.Close(), outside.Close() // nothing is owed to either
	pumps.Wait()
	return nil
}
