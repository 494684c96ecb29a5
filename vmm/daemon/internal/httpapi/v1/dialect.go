// Package v1 is ramify's own HTTP dialect, which takes in forkd's. It holds the route table
// and the handlers of /v1, which turn requests into calls on the daemon's services.
package v1

import (
	"log/slog"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/filediff"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/guests"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/housekeeping"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/metrics"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/secrets"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/transfer"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// Config is what the handlers need.
type Config struct {
	VMs          *sandbox.Service
	Guests       guests.Service
	FileDiffs    *filediff.Service
	Pools        *pool.Service
	Launcher     *launcher.Launcher
	Catalog      *catalog.Catalog
	Transfers    *transfer.Service
	Pulls        *lazy.Service
	Images       *images.Service
	Store        *store.Store
	History      *history.Log
	Drain        *syncutil.Drain
	Workspaces   *Workspaces
	Housekeeping *housekeeping.Service
	Secrets      *secrets.Service
	Metrics      *metrics.Metrics
	Peers        *peer.Service
	Feed         *events.Feed
	Log          *slog.Logger

	// Version is the daemon's, and Host its kind of host.
	Version, Host string
	Status        func() (api.Status, error)
	// Stop is called once a shutdown request has succeeded.
	Stop func()

	access *accessTokens
}

// The handlers, by what their routes are about.
type (
	daemonHandlers    struct{ *Config }
	vmHandlers        struct{ *Config } // VMs and their pools
	guestHandlers     struct{ *Config } // commands, jobs and files in a guest
	storeHandlers     struct{ *Config } // snapshots and images
	workspaceHandlers struct{ *Config }
)

// Dialect returns the routes of /v1, which take a bearer token and send an [api.Error] whole.
func Dialect(cfg Config) httpapi.Dialect {
	cfg.access = &accessTokens{byDigest: map[string]accessToken{}}
	return httpapi.Dialect{Routes: routes(&cfg), Authenticate: httpapi.Bearer, ErrorBody: func(e api.Error) any { return e }}
}
