// Package housekeeping measures what VMs and the store take of the host, and removes things in bulk.
// It has no state of its own.
package housekeeping

import (
	"context"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/disks"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
)

// A Service is safe for concurrent use.
type Service struct {
	VMs     *sandbox.Service
	Pools   *pool.Service
	Catalog *catalog.Catalog
	Images  *images.Service
	Disks   *disks.Service
	Store   *store.Store
	Shared  *peer.Shared
	// Space measures the store's file system.
	Space func(context.Context) (total, free int64, err error)
}
