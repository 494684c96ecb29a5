package workerclient

import (
	"context"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/lazy"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// needlessWait follows a request for a block that is not missing, so that a worker cannot keep the daemon busy.
const needlessWait = 5 * time.Millisecond

// absentBlocks fetches the blocks of a pull that a worker's guest waits for.
type absentBlocks struct {
	w     *Worker
	pulls *lazy.Service
	life  context.Context // ends when the worker is let go of
	end   context.CancelFunc
	start sync.Once
}

// admit refuses a snapshot whose absent blocks the worker would read as zeros, and else begins to fetch those that it asks for.
func (a *absentBlocks) admit(ctx context.Context, s *snapshot.Snapshot) error {
	if s.IsWhole() {
		return nil
	}
	if err := a.w.require(ctx, workerrpc.AbsentBlock.Op, workerrpc.AbsentBlock.Since); err != nil {
		return err
	}
	a.start.Do(func() { go a.serve() })
	return nil
}

// serve goes on until the worker is let go of, since a rollback may bring other absent blocks.
func (a *absentBlocks) serve() {
	for a.life.Err() == nil {
		response, err := call(a.life, a.w, workerrpc.AbsentBlock, workerrpc.AbsentBlockRequest{}, noFiles)
		if err != nil {
			syncutil.Sleep(a.life, time.Second) // no event says that a call would work again
		} else if !a.pulls.Fetch(a.life, response.Block) {
			syncutil.Sleep(a.life, needlessWait)
		}
	}
}

// adopt is admit for the snapshot of a worker that an earlier daemon left, which may have brought the last block and no wake-up.
func (a *absentBlocks) adopt(ctx context.Context, s *snapshot.Snapshot) {
	if s.IsWhole() {
		_, _ = call(ctx, a.w, workerrpc.AbsentBlock, workerrpc.AbsentBlockRequest{Whole: true}, noFiles) // an older worker waits for nothing
	} else {
		_ = a.admit(ctx, s) // it has the snapshot, so it is new enough
	}
}

// Pull returns the one that the guest's disks wait for, or nil.
func (ss *Snapshots) Pull() *snapshot.Pull {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.latest == nil {
		return nil
	}
	return ss.w.store.Pulls.Of(ss.latest)
}
