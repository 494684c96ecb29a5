package worker

import (
	"context"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// absentBlocks tells the daemon which blocks the guest waits for.
type absentBlocks struct {
	wanted chan snapshot.AbsentError
	retry  syncutil.Broadcast
}

// await returns a function that waits until the block may have come. A read has just failed, so a
// wake-up from before this call is not lost: the daemon's call is then still open, and takes the block.
func (a *absentBlocks) await(block snapshot.AbsentError) (wait func()) {
	retry := a.retry.Next()
	return func() {
		select {
		case a.wanted <- block:
			<-retry
		case <-retry:
		}
	}
}

func (a *absentBlocks) next(ctx context.Context, _ *call, request workerrpc.AbsentBlockRequest) (response workerrpc.AbsentBlockResponse, _ error) {
	if a.retry.Notify(); request.Whole {
		return response, nil
	}
	select {
	case response.Block = <-a.wanted:
		return response, nil
	case <-ctx.Done():
		return response, ctx.Err()
	}
}
