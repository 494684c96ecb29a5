package network

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/ramify-vmm/ramify/tests/capped"
)

// A busyListener is a listener that has another client until its context ends.
type busyListener struct {
	net.Listener
	life context.Context
}

func (c busyListener) Accept() (net.Conn, error) { return nil, c.life.Err() }

func TestAPortsClientsAreTakenUpToTheirLimit(t *testing.T) {
	capped.Guard(t)
	synctest.Test(t, func(t *testing.T) {
		var taken atomic.Int64
		ctx, leave := t.Context(), make(chan struct{})
		go New(nil, nil, nil, nil).acceptAll(ctx, busyListener{life: ctx}, func(net.Conn) {
			taken.Add(1)
			select {
			case leave <- struct{}{}:
			case <-ctx.Done():
			}
		})
		for gone := range int64(2) {
			if synctest.Wait(); taken.Load() != maxClients+gone {
				t.Errorf("%d clients were taken when %d had gone", taken.Load(), gone)
			}
			<-leave
		}
	})
}
