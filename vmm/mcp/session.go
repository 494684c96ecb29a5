package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A kind begins the names that the model knows its objects by.
type kind string

const (
	vmKind         kind = "vm"
	checkpointKind kind = "checkpoint"
)

// An object is a VM or a checkpoint of the connection.
type object struct {
	kind kind
	name string
	// ref is a VM's id or a checkpoint's tag.
	ref string
	// from names the VM that it was taken from, if any.
	from string
}

// A session holds what one connection has made. Nothing else can be named through it.
type session struct {
	Config
	// prefix begins the daemon's names of all that ends with the connection.
	prefix string

	leasing  sync.Mutex
	leases   context.Context
	endLease context.CancelFunc
	leased   chan error // guarded by leasing; yields when the daemon has ended the lease

	mu      sync.Mutex
	objects []object     // guarded by mu; oldest first
	named   map[kind]int // guarded by mu
	making  map[kind]int // guarded by mu
}

func newSession(cfg Config) *session {
	s := &session{Config: cfg, prefix: "mcp-" + strings.ToLower(rand.Text()[:10]) + "-", named: map[kind]int{}, making: map[kind]int{}}
	s.leases, s.endLease = context.WithCancel(context.Background())
	return s
}

// holdLease has the daemon clean up even if this process is killed. A daemon that has restarted needs a new one.
func (s *session) holdLease(ctx context.Context) error {
	s.leasing.Lock()
	defer s.leasing.Unlock()
	if s.leased != nil && len(s.leased) == 0 {
		return nil
	}
	held, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- s.Client.Lease(s.leases, s.prefix, func() { close(held) }) }()
	select {
	case <-held:
		s.leased = ended
		return nil
	case err := <-ended:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// make adds n objects, if there is room. create is given a name for the daemon, and returns their refs.
func (s *session) make(ctx context.Context, k kind, n int, from string, create func(name string) ([]string, error)) (made []object, _ error) {
	first, err := s.reserve(k, n)
	if err != nil {
		return nil, err
	}
	var refs []string
	if err = s.holdLease(ctx); err == nil {
		refs, err = create(fmt.Sprintf("%s%s%d", s.prefix, k, first))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.making[k] -= n; err != nil {
		return nil, err
	}
	for i, ref := range refs {
		made = append(made, object{k, fmt.Sprintf("%s%d", k, first+i), ref, from})
	}
	s.objects = append(s.objects, made...)
	return made, nil
}

func (s *session) reserve(k kind, n int) (first int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit, have := map[kind]int{vmKind: s.MaxVMs, checkpointKind: s.MaxCheckpoints}[k], s.making[k]
	for _, o := range s.objects {
		if o.kind == k {
			have++
		}
	}
	if n < 1 {
		return 0, errors.New("ask for at least one")
	} else if n > limit-have {
		return 0, fmt.Errorf("this connection has %d of the %d %ss that it may have; remove some first", have, limit, k)
	}
	s.making[k] += n
	s.named[k] += n
	return s.named[k] - n + 1, nil
}

func (s *session) all() []object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.objects)
}

// find returns the object with a name, if it is of one of the kinds.
func (s *session) find(name string, kinds ...kind) (object, error) {
	var known []string
	for _, o := range s.all() {
		if slices.Contains(kinds, o.kind) {
			if known = append(known, o.name); strings.EqualFold(o.name, strings.TrimSpace(name)) {
				return o, nil
			}
		}
	}
	return object{}, fmt.Errorf("this connection has no %s named %.64q; it has %v", kinds[0], name, known)
}

// delete removes an object, which may have gone already.
func (s *session) delete(ctx context.Context, o object) error {
	remove := s.Client.Remove
	if o.kind == checkpointKind {
		remove = s.Client.RemoveSnapshot
	}
	if err := remove(ctx, o.ref); err != nil && !api.HasCode(err, api.CodeNotFound) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = slices.DeleteFunc(s.objects, func(other object) bool { return other == o })
	return nil
}

// isKept reports whether a VM has been renamed, be it by the tool or by the user.
func (s *session) isKept(vm api.Sandbox) bool { return !strings.HasPrefix(vm.Name, s.prefix) }

// close does at once what the end of the lease would do soon.
func (s *session) close(ctx context.Context) (failures error) {
	defer s.endLease()
	for _, o := range s.all() {
		if o.kind == vmKind {
			if vm, err := s.Client.Sandbox(ctx, o.ref); err != nil || s.isKept(vm) {
				continue
			}
		}
		failures = errors.Join(failures, s.delete(ctx, o))
	}
	return failures
}
