package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/emuhost"
	"github.com/ramify-vmm/ramify/vmm/internal/home"
)

// relay runs the daemon on the emulated host, with the listeners, the files and
// the log of p, and tells p that it is ready once that responds at socket.
func relay(ctx context.Context, s startup, p environment, socket string, notify func(string)) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	up := make(chan struct{})
	probing, stopProbing := context.WithCancel(ctx)
	defer stopProbing()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stopProbing()
		return emuhost.Relay(ctx, emuhost.Options{
			Dir: p.store, Listeners: p.listeners, Host: p.host, Network: p.network,
			Settings: encoded, Log: p.log, Progress: notify, Ready: func() { close(up) },
		})
	})
	var probeErr error
	group.Go(func() error {
		select {
		case <-up:
		case <-probing.Done():
			return nil
		}
		c := client.New(socket)
		defer c.Close()
		// If the daemon inside fails to start, the relay is about to say why.
		if probeErr = c.Health(probing); probeErr != nil {
			return nil
		}
		return p.ready()
	})
	if err := group.Wait(); err != nil || errors.Is(probeErr, context.Canceled) {
		return err
	}
	return probeErr
}

func serveInside(ctx context.Context, in emuhost.Inside) error {
	var s startup
	if err := json.Unmarshal(in.Settings, &s); err != nil {
		return err
	}
	return s.run(ctx, environment{
		dir: in.Dir, store: filepath.Join(in.Dir, home.StoreName), host: in.Host, network: in.Network, listeners: in.Listeners, log: in.Log,
		outerFree: in.OuterFree, ready: func() error { return nil }, suspendAtExit: true,
	})
}
