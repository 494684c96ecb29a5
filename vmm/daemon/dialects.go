package daemon

import (
	"context"
	"net"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/filediff"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/guests"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/housekeeping"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/e2b"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/sandkiln"
	v1 "github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/v1"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// serveAPI serves the HTTP dialects until ctx ends or a shutdown request has succeeded. It
// closes the listeners, and returns when no handler uses the services.
func (s *services) serveAPI(ctx context.Context, counts *metrics.Metrics, named map[string]net.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	started, calls := time.Now(), guests.Service{VMs: s.vms, Launcher: s.launcher, CommandRan: counts.ObserveExec}
	status := func() (api.Status, error) {
		status, err := s.status()
		status.UptimeSecs = int64(time.Since(started).Seconds())
		return status, err
	}
	dialects := []httpapi.Dialect{
		v1.Dialect(v1.Config{
			VMs: s.vms, Guests: calls, Pools: s.pools, Launcher: s.launcher, Catalog: s.catalog, Transfers: s.transfers, Pulls: s.pulls, Images: s.images,
			Store: s.store, History: s.history, Drain: &s.drain, Workspaces: s.workspaces, Secrets: s.secrets, Metrics: counts, Peers: s.peers, Feed: &s.feed, Log: s.cfg.log,
			FileDiffs:    filediff.New(filediff.Config{VMs: s.vms, Launcher: s.launcher, Catalog: s.catalog, BranchPoints: s.branchPoints, Store: s.store, Drain: &s.drain}),
			Housekeeping: &housekeeping.Service{VMs: s.vms, Pools: s.pools, Catalog: s.catalog, Images: s.images, Disks: s.disks, Store: s.store, Shared: s.peers.Shared, Space: s.space},
			Version:      s.cfg.Status.Version, Host: s.cfg.Status.Host, Status: status, Stop: stop,
		}),
		sandkiln.Dialect(sandkiln.Config{
			Service: s.sandkiln, Guests: calls, Pools: s.pools, Images: s.images, History: s.history,
			Status: status, Space: s.space, Created: counts.Created, AuthEnabled: s.cfg.Guards[tcpListener].TokenDigest != nil,
		}),
	}
	tasks := syncutil.NewTasks()
	defer tasks.Stop()
	var listeners []httpapi.Listener
	for name, l := range named {
		spoken := dialects
		if name == e2bListener {
			spoken = []httpapi.Dialect{e2b.Dialect(e2b.Config{
				VMs: s.vms, Guests: calls, Pools: s.pools, Catalog: s.catalog, Images: s.images, Secrets: s.secrets, Tasks: tasks,
				PublicPorts: s.cfg.E2BPublicPorts || onLoopback(s.cfg.E2B),
			})}
		}
		for _, dialect := range spoken {
			for _, route := range dialect.Routes {
				counts.AddRoute(route.Pattern)
			}
		}
		listeners = append(listeners, httpapi.Listener{Listener: l, Name: name, Guard: s.cfg.Guards[name], Dialects: spoken})
	}
	return httpapi.Serve(ctx, httpapi.Config{Observe: counts.ObserveRequest, Log: s.cfg.log}, listeners...)
}
