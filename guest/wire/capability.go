package wire

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// A Capability is something that not every agent can do. A guest keeps the agent that it booted
// with, through every snapshot, so a host meets those of all earlier releases.
type Capability string

// CanStop is the capability behind [Client.Stop].
const CanStop Capability = "stop"

// CanCheckpoint is the capability behind [Client.CheckpointDisk].
const CanCheckpoint Capability = "checkpoint"

// CanEntrypoint is the capability behind [Client.StartEntrypoint] and [Client.EntrypointOutput].
const CanEntrypoint Capability = "entrypoint"

// CanTrees is the capability behind the calls of [Trees].
const CanTrees Capability = "trees"

// CanMount is the capability behind [Client.MountFolders].
const CanMount Capability = "folders"

// CanProcesses is the capability behind the calls of [Processes].
const CanProcesses Capability = "processes"

// CanPlaces is the capability behind the calls of [Places].
const CanPlaces Capability = "places"

// CanUsage is the capability behind [Client.Usage].
const CanUsage Capability = "usage"

// capabilities are those of this release's agent.
func capabilities() []Capability {
	return []Capability{CanStop, CanCheckpoint, CanEntrypoint, CanTrees, CanMount, CanProcesses, CanPlaces, CanUsage}
}

// ErrUnsupported matches the error of a call that the guest's agent is too old for.
var ErrUnsupported = errors.New("the guest's agent is from an earlier release")

// doIfCapable makes a call whose request an agent without that capability does not know, and so
// fails without any effect. Only such a failure costs the round trip that asks for the list.
func (c Client) doIfCapable(ctx context.Context, need Capability, cl call) error {
	err := c.do(ctx, cl)
	// Such an agent closes on unread input, and its response may be lost with that.
	reset := cl.input != nil && errors.Is(err, ErrBroken)
	if failure, ok := errors.AsType[*GuestError](err); !reset && (!ok || failure.Errno != 0) {
		return err
	}
	if info, pingErr := c.Ping(ctx); pingErr != nil || slices.Contains(info.Capabilities, need) {
		return err
	}
	return errLacks(need)
}

func errLacks(need Capability) error {
	return fmt.Errorf("%w, and lacks the capability %q; `ramify restart VM` boots the VM's disk with the current agent", ErrUnsupported, need)
}
