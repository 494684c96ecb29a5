package faults

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/tests/internal/inject"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// Who makes a call.
const (
	daemonRole = "daemon"
	workerRole = "worker"
)

// The places of calls, beside the store's directories and "a file in" one of them.
const (
	inRAM     = "a layer in RAM"
	inUnnamed = "an unnamed file"
	inGarbage = "garbage"
	inRecord  = "a record"
	inSocket  = "a socket"
	inKVM     = "KVM"
)

// A kind is a call with all that differs from run to run left out.
type kind struct {
	role  string
	op    inject.Op
	place string
}

// A stage is the nth call of a kind within a request, counted from one.
type stage struct {
	kind
	nth int
}

func (s stage) String() string { return fmt.Sprintf("%s %s %s %d", s.role, s.op, s.place, s.nth) }

// ofSnapshot is true of the calls that make or store a snapshot's own files.
func (k kind) ofSnapshot() bool {
	return !slices.Contains([]string{inGarbage, inRecord, inSocket}, k.place)
}

// kindOf gives a kind with no place for a call of no interest, such as a line of the log.
func (s *sharedState) kindOf(c inject.Call) kind {
	k := kind{role: workerRole, op: c.Op}
	if int64(c.PID) == s.daemonPID.Load() {
		k.role = daemonRole
	}
	path := cmp.Or(c.To, c.Path)
	inStore, isInStore := strings.CutPrefix(path, s.store+"/")
	dir, file, _ := strings.Cut(inStore, "/")
	switch {
	case c.Op == inject.DirtyLog:
		k.place = inKVM
	case strings.Contains(path, "ramify-layer"):
		k.place = inRAM
	case strings.HasPrefix(path, "socket:"), filepath.Dir(path) == filepath.Join(s.home.Dir, "workers"):
		k.place = inSocket
	case filepath.Dir(path) == filepath.Join(s.home.Dir, "vms"):
		k.place = inRecord
	case !isInStore:
	case c.Flags&unix.O_TMPFILE == unix.O_TMPFILE, strings.HasPrefix(file, "#"):
		k.place = inUnnamed
	case c.Flags&unix.O_DIRECTORY != 0: // the collector looks around
	case dir == "incoming" && (c.Op == inject.Rename || c.Op == inject.Unlink):
		k.place = inGarbage
	case file == "":
		k.place = dir
	default:
		k.place = "a file in " + dir
	}
	return k
}

// during shows each stage of do to visit. It returns when visit has returned too.
func (r fixture) during(do func(), visit func(stage, inject.Call) unix.Errno) {
	var (
		mu       sync.Mutex
		counts   = map[kind]int{} // guarded by mu; nil once do has returned
		visiting sync.WaitGroup
	)
	r.calls.Handle(func(c inject.Call) unix.Errno {
		k := r.kindOf(c)
		mu.Lock()
		if k.place == "" || counts == nil {
			mu.Unlock()
			return 0
		}
		counts[k]++
		s := stage{k, counts[k]}
		visiting.Add(1)
		defer visiting.Done()
		mu.Unlock()
		return visit(s, c)
	})
	defer func() {
		r.calls.Handle(nil)
		mu.Lock()
		counts = nil
		mu.Unlock()
		visiting.Wait()
	}()
	do()
}

// listStages returns the stages of a request that is left alone.
func (r fixture) listStages(do func() error) (stages []stage) {
	r.Helper()
	var mu sync.Mutex
	r.during(func() { r.must(do()) }, func(s stage, _ inject.Call) unix.Errno {
		mu.Lock()
		defer mu.Unlock()
		stages = append(stages, s)
		return 0
	})
	return stages
}

// at runs do, and has act handle the call at one stage.
func (r fixture) at(target stage, do func(), act func(inject.Call) unix.Errno) (reached bool) {
	r.during(do, func(s stage, c inject.Call) unix.Errno {
		if s != target {
			return 0
		}
		reached = true
		return act(c)
	})
	return reached
}

// holding starts do, and calls meanwhile while do is held at a stage. It returns
// do's result. If do ends before that stage, meanwhile is not called.
func (r fixture) holding(target stage, do func() error, meanwhile func()) (reached bool, err error) {
	held, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	r.at(target, func() {
		go func() { done <- do() }()
		unblock := sync.OnceFunc(func() { close(release) })
		defer unblock()
		select {
		case <-held:
			reached = true
			meanwhile()
			unblock()
			err = <-done
		case err = <-done:
		}
	}, func(inject.Call) unix.Errno {
		close(held)
		<-release
		return 0
	})
	return reached, err
}

// distinctStages leaves out the stages at which an interruption finds the same as at
// a neighbour: opens, and most of each series of writes.
func distinctStages(stages []stage) []stage {
	var kept []stage
	for i, s := range stages {
		midWrite := s.op == inject.Write && i > 0 && stages[i-1].kind == s.kind && (i+1 == len(stages) || stages[i+1].kind == s.kind)
		if s.op != inject.Open && !midWrite {
			kept = append(kept, s)
		}
	}
	return kept
}

// A storeRequest is a request that stores a VM under a tag.
type storeRequest struct {
	name     string
	suspends bool
	request  api.BranchRequest
}

var (
	takeLive    = storeRequest{name: "live", request: api.BranchRequest{Mode: "live"}}
	takeDiff    = storeRequest{name: "diff", request: api.BranchRequest{Mode: "diff"}}
	takeFull    = storeRequest{name: "full", request: api.BranchRequest{Mode: "full"}}
	takeChild   = storeRequest{name: "branch", request: api.BranchRequest{N: 1}}
	takeSuspend = storeRequest{name: "suspend", suspends: true}
)

func (sr storeRequest) do(ctx context.Context, r fixture, vm, tag string) (api.Branch, error) {
	if sr.suspends {
		return r.api.Suspend(ctx, vm, api.SuspendRequest{Tag: tag})
	}
	sr.request.Tag = tag
	return r.api.Branch(ctx, vm, sr.request)
}

// dirtyBytes is enough for several writes to each file.
const dirtyBytes = "1100K"

// stages runs the request on a fresh VM, and leaves no trace.
func (sr storeRequest) stages(r fixture) []stage {
	r.Helper()
	s := r.fresh(dirtyBytes)
	stages := r.listStages(func() error {
		_, err := sr.do(r.ctx(), r, s.ID, "trial")
		return err
	})
	r.clear()
	for _, op := range []inject.Op{inject.DirtyLog, inject.Open, inject.Write, inject.Sync, inject.Rename} {
		if !slices.ContainsFunc(stages, func(s stage) bool { return s.op == op && s.ofSnapshot() }) {
			r.Fatalf("no %s among the stages %v", op, stages)
		}
	}
	return stages
}

// clear removes every VM, and every tag but the base.
func (r fixture) clear() {
	r.Helper()
	for _, vm := range r.vms() {
		r.remove(vm.ID)
	}
	r.untag(slices.DeleteFunc(r.tags(), func(tag string) bool { return tag == baseTag })...)
}

// sample returns all of the cases, or under go test -short every nth. Tests start
// at different ones, so that between them they still cover most kinds.
func sample[T any](t *testing.T, cases []T, nth int) (kept []T) {
	if !testing.Short() {
		return cases
	}
	for i := int(crc32.ChecksumIEEE([]byte(t.Name()))) % min(nth, len(cases)); i < len(cases); i += nth {
		kept = append(kept, cases[i])
	}
	return kept
}
