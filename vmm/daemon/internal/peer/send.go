package peer

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// A Sender is a transfer that a target has accepted. One goroutine uses it, and defers [Sender.Close].
type Sender struct {
	// Rounds has the bytes that were sent for each snapshot.
	Rounds []int64
	// Ancestor, unless nil, is a tagged snapshot that the target may have. The Sender does not release it.
	Ancestor *snapshot.Snapshot
	Progress events.Progress
	// [Sender.SendLast] sets the ids of the VMs on the target, when they had responded there, and when they were listed.
	IDs              []string
	Running, Arrived time.Time

	*caller
	s       *Service
	vm, key string
	// base is the latest snapshot of which the target has a copy, and from its key if it was a shared one.
	base *snapshot.Snapshot
	from string
}

// Offer connects to a target, which checks all that it can without the VM's snapshot.
func (s *Service) Offer(ctx context.Context, to record.Departure, vm VM, branch bool) (*Sender, error) {
	c, err := s.call(ctx, to)
	if err != nil {
		return nil, err
	}
	defer c.endWith(ctx)()
	keys := s.Shared.keysOf(vm.ID)
	r, err := c.await(c.send(request{Step: stepOffer, VM: &vm, Branch: branch, Shared: keys}))
	if err != nil {
		return nil, err
	}
	out := &Sender{caller: c, s: s, vm: vm.ID, key: idOf(to.Grant)}
	if slices.Contains(keys, r.Shared) {
		out.base, out.from = s.Shared.open(r.Shared), r.Shared
	}
	return out, nil
}

// HasBase reports whether the target has a snapshot of this VM from an earlier transfer.
func (o *Sender) HasBase() bool { return o.base != nil }

// MayGoOn reports whether another round can come before the last.
func (o *Sender) MayGoOn() bool { return len(o.Rounds) < maxRounds-1 }

// Send gives the target a copy of a snapshot.
func (o *Sender) Send(ctx context.Context, snap *snapshot.Snapshot) error {
	_, err := o.round(ctx, snap, nil)
	return err
}

// SendLast returns nil once the VM has arrived, or the target has made its children. After an error
// only [Service.Settle] can tell whether a VM has arrived. paused says that its guest waits.
func (o *Sender) SendLast(ctx context.Context, snap *snapshot.Snapshot, latest Latest, paused bool) error {
	if paused {
		o.timeout = pausedTimeout
	}
	r, err := o.round(ctx, snap, &latest)
	if o.Running = r.received; err == nil {
		defer o.endWith(ctx)()
		r, err = o.await(nil)
	}
	if err != nil {
		return err
	} else if !r.Arrived || slices.ContainsFunc(r.IDs, func(id string) bool { return !spec.IsID(id) }) {
		return errs.Unavailable("the target's response is malformed")
	}
	o.IDs, o.Arrived = r.IDs, r.received
	o.s.Shared.keep(o.key, o.from, snap, o.vm)
	return nil
}

func (o *Sender) round(ctx context.Context, snap *snapshot.Snapshot, last *Latest) (response, error) {
	defer o.endWith(ctx)()
	before := o.sent
	delta := snapshot.NewDelta(o.base, snap)
	if delta == nil {
		var err error
		if delta, err = o.sendBase(ctx, snap); err != nil {
			return response{}, err
		}
	}
	r, err := o.await(o.send(request{Step: stepRound, Last: last}, func(w io.Writer) error {
		return delta.Write(ctx, o.counted(w, "sending what has changed", delta.Bytes))
	}))
	o.Rounds = append(o.Rounds, o.sent-before)
	o.setBase(snap.Clone())
	return r, err
}

func (o *Sender) setBase(base *snapshot.Snapshot) {
	if o.base != nil {
		o.s.store.Release(o.base)
	}
	o.base = base
}

// sendBase sees to it that the target has a base for snap. One that goes by its digests costs
// nothing if the target has it already, and the image is always such a one.
func (o *Sender) sendBase(ctx context.Context, snap *snapshot.Snapshot) (*snapshot.Delta, error) {
	o.setBase(snap.Bare())
	delta := snapshot.NewDelta(o.base, snap)
	if since := snapshot.NewDelta(o.Ancestor, snap); since != nil && since.Bytes < delta.Bytes/2 {
		o.setBase(o.Ancestor.Clone())
		delta = since
	}
	return delta, o.sendChunks(ctx)
}

func (o *Sender) sendChunks(ctx context.Context) error {
	export, err := o.s.store.Export(ctx, o.base, o.Progress.Bytes("hashing"))
	if err != nil {
		return err
	}
	r, err := o.await(o.send(request{Step: stepBase, Parts: export.Parts}, func(w io.Writer) error { return export.Write(ctx, w, export.Parts[0].Digest) }))
	if err != nil {
		return err
	}
	var total int64
	missing := slices.DeleteFunc(slices.Clone(export.Parts), func(p snapshot.Part) bool { return !slices.Contains(r.Missing, p.Digest) })
	for _, part := range missing {
		total += part.Bytes
	}
	_, err = o.await(o.write(func(w io.Writer) error {
		w = o.counted(w, "sending what the target lacks", total)
		for _, part := range missing {
			if err := export.Write(ctx, w, part.Digest); err != nil {
				return err
			}
		}
		return nil
	}))
	return err
}

func (o *Sender) counted(w io.Writer, what string, total int64) io.Writer {
	if total < 1<<20 {
		return w
	}
	return &countingWriter{Writer: w, total: total, report: o.Progress.Bytes(what)}
}

type countingWriter struct {
	io.Writer
	done, total int64
	report      func(done, total int64)
}

func (c *countingWriter) Write(p []byte) (int, error) {
	c.done += int64(len(p))
	c.report(min(c.done, c.total), c.total)
	return c.Writer.Write(p)
}

// Confirm tells the target that the source has durably given the VM up. If it is lost, the target keeps a note.
func (o *Sender) Confirm() { _ = o.send(request{Step: stepConfirm}) }

// Close ends the transfer.
func (o *Sender) Close() {
	o.caller.Close()
	o.setBase(nil)
}

// Settle asks a target whether a VM has arrived. If not, it never will. If so, Settle calls giveUp, which must be durable.
func (s *Service) Settle(ctx context.Context, to record.Departure, giveUp func() error) (arrived bool, _ error) {
	c, err := s.call(ctx, to)
	if err != nil {
		return false, err
	}
	defer c.Close()
	stop := c.endWith(ctx)
	c.timeout = pausedTimeout
	r, err := c.await(c.send(request{Step: stepSettle}))
	if stop(); err != nil || !r.Arrived {
		return false, err
	}
	if err = giveUp(); err == nil {
		_ = c.send(request{Step: stepConfirm}) // as in Sender.Confirm
	}
	return true, err
}
