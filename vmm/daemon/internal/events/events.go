// Package events reports each change that the daemon's services make, and the progress of long requests.
package events

import (
	"context"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A Kind names a change.
type Kind string

// The kinds of event, and the fields of [Event] that each has beside its subject.
const (
	SandboxCreated    Kind = "sandbox.created"     // Origin, Pool, Tag, Phases, Total
	SandboxStarted    Kind = "sandbox.started"     // one that existed: Origin, Tag, Phases, Total
	SandboxBranched   Kind = "sandbox.branched"    // also by a suspension: Tag, Phases, Total, Pause
	SandboxRolledBack Kind = "sandbox.rolled_back" // Tag, Total
	SandboxUpdated    Kind = "sandbox.updated"
	SandboxEnded      Kind = "sandbox.ended"   // Reason, Detail, Tag
	SandboxRemoved    Kind = "sandbox.removed" // one that was not running

	SnapshotCreated   Kind = "snapshot.created"
	SnapshotFailed    Kind = "snapshot.failed" // with nobody waiting: Detail
	SnapshotCompacted Kind = "snapshot.compacted"
	SnapshotRemoved   Kind = "snapshot.removed" // Reason
	CheckpointRemoved Kind = "checkpoint.removed"

	ImageAdded   Kind = "image.added"
	ImageRemoved Kind = "image.removed"

	PoolCreated  Kind = "pool.created"
	PoolRemoved  Kind = "pool.removed"
	ClaimFailed  Kind = "claim.failed"  // a warm VM was discarded: Pool, Detail
	ClaimRefused Kind = "claim.refused" // Pool, Detail

	SecretUsed     Kind = "secret.used" // by the VM that is the subject: Secret, Host
	SecretReplaced Kind = "secret.replaced"
	SecretRemoved  Kind = "secret.removed"

	WorkspaceCreated Kind = "workspace.created"
	WorkspaceRemoved Kind = "workspace.removed"
)

// An Event is one change.
type Event struct {
	Kind Kind
	// ID and Name are the subject's. Only a VM and a secret have an ID.
	ID, Name          string
	Origin, Pool, Tag string
	// Secret is the name of one, and Host has a port.
	Secret, Host string
	// Reason is an end reason of [api.HistoryEntry]. Detail is for people.
	Reason, Detail string
	Phases         []api.Phase
	Total, Pause   time.Duration
}

// A Bus gives each event to every subscriber, on the goroutine that made the change, and once the services'
// lists show it. A subscriber may read those lists, but must not change the VM or the pool of its event.
// The zero value has no subscribers.
type Bus struct {
	subscribers []func(context.Context, Event)
}

// Subscribe must be called before the first event. The subscriber's context has the values of the
// request that caused the change, if one did, and may have ended.
func (b *Bus) Subscribe(subscriber func(context.Context, Event)) {
	b.subscribers = append(b.subscribers, subscriber)
}

// Publish returns when each subscriber has.
func (b *Bus) Publish(ctx context.Context, e Event) {
	for _, subscriber := range b.subscribers {
		subscriber(ctx, e)
	}
}

// Progress is told what a long request is doing. It must be safe for concurrent use, and may be nil.
type Progress func(api.Progress)

// Say reports a step.
func (p Progress) Say(text string) {
	if p != nil {
		p(api.Progress{Text: text})
	}
}

// Bytes returns a function that reports how far a step has come.
func (p Progress) Bytes(text string) func(done, total int64) {
	return func(done, total int64) {
		if p != nil && total > 0 {
			p(api.Progress{Text: text, Done: done, Total: total})
		}
	}
}
