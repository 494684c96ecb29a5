package peer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/transfer"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	// grantLifetime is how long a source has to begin.
	grantLifetime = 10 * time.Minute
	maxExpected   = 1024
)

// A Host is the VMs of a target.
type Host interface {
	// Reserve checks a VM, and keeps its place.
	Reserve(ctx context.Context, id string, vm VM, terms api.ArrivalRequest) (Arrival, error)
	// HasArrived reports whether a listed VM durably came with a transfer that has not been confirmed.
	HasArrived(id string) (bool, error)
	Confirm(id string)
	// Room returns how many bytes of a snapshot may be kept in RAM.
	Room() int64
}

// An Arrival is a VM that is on its way. Its methods are called in their order, and Close in any case.
type Arrival interface {
	Start(ctx context.Context, snap *snapshot.Snapshot, latest Latest) error
	Commit(ctx context.Context) (ids []string, _ error)
	Close()
}

// A session is a transfer, from its grant to its end.
type session struct {
	terms  api.ArrivalRequest
	ctx    context.Context
	cancel context.CancelFunc
	begun  bool          // guarded by the service's mu
	moves  string        // the id of the VM, once it has been offered; guarded by the service's mu
	over   chan struct{} // closed once nothing can arrive any more
}

// Expect returns a grant for one transfer, and calls release when that is over.
func (s *Service) Expect(terms api.ArrivalRequest, release func()) (api.Arrival, error) {
	id := rand.Text()
	grant, err := s.sign(id, true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && len(s.expected) >= maxExpected {
		err = errs.Unavailable("%d VMs are expected already; wait for some to arrive", maxExpected)
	}
	if err != nil {
		release()
		return api.Arrival{}, err
	}
	x := &session{terms: terms, over: make(chan struct{})}
	x.ctx, x.cancel = context.WithCancel(context.Background())
	s.expected[id] = x
	expiry := time.AfterFunc(grantLifetime, func() {
		if x := s.begin(id); x != nil {
			s.end(id, x)
		}
	})
	go func() {
		<-x.over
		expiry.Stop()
		release()
	}()
	return api.Arrival{Grant: grant}, nil
}

// begin returns a session to the first that asks, who must end it.
func (s *Service) begin(id string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.expected[id]
	if x == nil || x.begun {
		return nil
	}
	x.begun = true
	return x
}

func (s *Service) end(id string, x *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.expected, id)
	x.cancel()
	close(x.over)
}

// abort returns once a session that has begun is over. x may be nil.
func (x *session) abort(ctx context.Context) error {
	if x == nil {
		return nil
	}
	x.cancel()
	select {
	case <-x.over:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// supersede returns an earlier attempt to move a VM, if any. Its link may be dead, and it still holds the VM's name.
func (s *Service) supersede(x *session, vm string) (earlier *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.expected {
		if other != x && other.moves == vm && vm != "" {
			earlier, other.moves = other, ""
		}
	}
	x.moves = vm
	return earlier
}

// A stallReader fails once its connection has been silent for too long.
type stallReader struct{ net.Conn }

func (r stallReader) Read(p []byte) (int, error) {
	_ = r.SetReadDeadline(time.Now().Add(stallTimeout)) // the read reports a closed connection
	return r.Conn.Read(p)
}

// Serve talks to a source whose grant [Service.Admits]. The error has been sent to it.
func (s *Service) Serve(ctx context.Context, conn net.Conn, grant string, host Host) error {
	defer syncutil.CloseWhenDone(ctx, conn)()
	l, id := newLink(conn, stallReader{conn}), idOf(grant)
	first, err := receive[request](l)
	switch {
	case err != nil:
	case first.Step == stepSettle:
		err = s.settle(ctx, l, id, host)
	case first.Step == stepOffer && first.VM != nil:
		err = s.take(ctx, l, id, first, host)
	default:
		err = errOutOfTurn
	}
	if err != nil {
		_ = l.send(response{Error: err.Error()}) // the source may have gone
	}
	// Closing with bytes unread would reset the connection before the source has read the error.
	defer time.AfterFunc(pausedTimeout, func() { _ = conn.Close() }).Stop()
	if next, readErr := receive[request](l); readErr == nil && next.Step == stepConfirm {
		host.Confirm(id)
		return errors.Join(err, s.removed.Remove(id))
	}
	_, _ = io.Copy(io.Discard, l.in)
	return err
}

var errOutOfTurn = errs.Invalid("the source does not follow the protocol")

func (s *Service) settle(ctx context.Context, l *link, id string, host Host) error {
	if x := s.begin(id); x != nil {
		s.end(id, x)
	}
	s.mu.Lock()
	x := s.expected[id]
	s.mu.Unlock()
	if err := x.abort(ctx); err != nil {
		return err
	} else if _, inDoubt := s.doubts.Load(id); inDoubt {
		return errs.Unavailable("its disk has failed, so only its next start can tell whether it has the VM")
	}
	// A removal is noted before the record goes, so in this order one of the two is found.
	arrived, err := host.HasArrived(id)
	if err == nil && !arrived {
		_, err = os.Stat(s.removed.File(id))
		if arrived = err == nil; errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return l.send(response{Arrived: arrived})
}

func (s *Service) take(ctx context.Context, l *link, id string, offer request, host Host) error {
	x := s.begin(id)
	if x == nil {
		return errs.Conflict("the grant has been used or has expired, or the daemon was restarted; try again")
	}
	defer s.end(id, x)
	if offer.Branch != (x.terms.Branch != nil) {
		return errs.Invalid("the grant and the request differ in whether this is a branch")
	}
	receiving, cancel := syncutil.Merge(ctx, x.ctx)
	defer cancel()
	defer syncutil.CloseWhenDone(x.ctx, l.conn)()
	if !offer.Branch {
		if err := s.supersede(x, offer.VM.ID).abort(receiving); err != nil {
			return err
		}
	}
	if err := s.checkSpace(); err != nil {
		return errs.Unavailable("its disk has no room for a VM: %v; free some, for instance with `ramify prune`", err)
	}
	arrival, err := host.Reserve(receiving, id, *offer.VM, x.terms)
	if err != nil {
		return err
	}
	defer arrival.Close()
	r := receiver{link: l, s: s, host: host, vm: offer.VM}
	defer r.set(nil)
	latest, err := r.receive(receiving, offer.Shared)
	if err == nil {
		err = arrival.Start(receiving, r.snap, latest)
	}
	if err != nil {
		return err
	}
	_ = l.send(response{Running: true}) // a source that has gone will ask for the outcome
	ids, err := arrival.Commit(receiving)
	if err != nil {
		return err
	}
	s.Shared.keep(id, r.from, r.snap, ids...)
	return l.send(response{Arrived: true, IDs: ids})
}

// checkSpace finds a full disk at once. A VM with no disk would write nothing there before it is paused.
func (s *Service) checkSpace() error {
	f, err := s.store.TempFile()
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.Write(make([]byte, 64<<10))
	return err
}

// A receiver builds a VM's snapshot, round by round.
type receiver struct {
	*link
	s    *Service
	host Host
	vm   *VM
	snap *snapshot.Snapshot
	from string // the key of the shared snapshot that it began with
}

func (r *receiver) set(snap *snapshot.Snapshot) {
	if r.snap != nil {
		r.s.store.Release(r.snap)
	}
	r.snap = snap
}

func (r *receiver) receive(ctx context.Context, shared []string) (Latest, error) {
	for _, key := range shared[:min(len(shared), maxShared)] {
		if r.snap = r.s.Shared.open(key); r.snap != nil {
			r.from = key
			break
		}
	}
	var hostFits errgroup.Group
	defer func() { _ = hostFits.Wait() }() // an earlier error counts
	err := r.send(response{Shared: r.from})
	for step := 0; err == nil && step <= maxRounds; step++ {
		var next request
		var snap *snapshot.Snapshot
		switch next, err = receive[request](r.link); {
		case err != nil:
		case next.Step == stepBase && step == 0:
			snap, err = r.receiveBase(ctx, next.Parts)
		case next.Step == stepRound && r.snap != nil:
			snap, err = snapshot.ReadDelta(ctx, r.s.store.Store, r.in, r.snap, r.host.Room())
		default:
			err = errOutOfTurn
		}
		if err != nil {
			break
		}
		r.set(snap)
		if err = cmp.Or(r.check(), hostFits.Wait()); err != nil {
			break
		} else if next.Step == stepRound && next.Last != nil {
			return *next.Last, nil
		} else if next.Step == stepBase {
			// This takes as long as a small round, so it goes on beside the first. A shared base has run here before.
			base := snap.Clone()
			hostFits.Go(func() error { return errors.Join(vmm.CheckHost(base), base.Close()) })
		}
		if err = r.storeDisk(ctx); err == nil {
			err = r.send(response{})
		}
	}
	return Latest{}, cmp.Or(err, errOutOfTurn)
}

// storeDisk does now what the VM's arrival would wait for. Its memory is no more durable than any running VM's.
func (r *receiver) storeDisk(ctx context.Context) error {
	if r.snap.Info().DiskBytes == 0 {
		return nil
	}
	disk, err := r.snap.DiskOnly(r.snap.Info())
	if err != nil {
		return err
	}
	defer disk.Close()
	return r.s.store.Spill(ctx, disk)
}

// check refuses a snapshot that is not of the VM that was offered.
func (r *receiver) check() error {
	if info := r.snap.Info(); info.DiskOnly || r.vm.Spec.Machine != r.vm.Spec.WithInfo(info) {
		return errs.Invalid("the snapshot is of another machine than was offered")
	}
	return transfer.CheckForeign(r.snap)
}

func (r *receiver) receiveBase(ctx context.Context, parts []snapshot.Part) (*snapshot.Snapshot, error) {
	in, err := r.s.store.Import(parts)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if err := in.Add(ctx, parts[0].Digest, r.in); err != nil {
		return nil, err
	}
	var missing []string
	for _, part := range in.Missing() {
		missing = append(missing, part.Digest)
	}
	if err := r.send(response{Missing: missing}); err != nil {
		return nil, err
	}
	for _, digest := range missing {
		if err := in.Add(ctx, digest, r.in); err != nil {
			return nil, err
		}
	}
	return in.Snapshot()
}
