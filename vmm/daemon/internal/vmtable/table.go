// Package vmtable is the list of VMs, with the rules for their ids, their names and their number.
package vmtable

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A VM has a record, whose name only its table changes.
type VM interface {
	comparable
	Read() record.Record
	Change(func(*record.Record)) (record.Record, bool)
}

// A Table is safe for concurrent use. Its lock comes before a record's.
type Table[V VM] struct {
	limit   int
	changed syncutil.Broadcast

	mu       sync.Mutex
	vms      map[string]V      // by id; guarded by mu
	names    map[string]string // the id of each VM that exists or is being made, by its id and by its name; guarded by mu
	count    int               // of those VMs; guarded by mu
	starting map[V]bool        // guarded by mu
}

// New returns a table for up to limit VMs, beside the suspended ones.
func New[V VM](limit int) *Table[V] {
	return &Table[V]{limit: limit, vms: map[string]V{}, names: map[string]string{}, starting: map[V]bool{}}
}

// Changed returns a channel that is closed when a VM is next listed or started, or a name is next freed.
func (t *Table[V]) Changed() <-chan struct{} { return t.changed.Next() }

// Add lists a VM, whose id and name are reserved or free.
func (t *Table[V]) Add(v V) {
	defer t.changed.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	r := v.Read()
	if t.vms[r.ID] = v; t.names[r.ID] == "" {
		t.addNames(r.ID, r.Name)
	}
}

// addNames needs mu.
func (t *Table[V]) addNames(id, name string) {
	t.names[id], t.names[name] = id, id
	t.count++
}

// Remove forgets a VM that is listed or reserved.
func (t *Table[V]) Remove(id, name string) {
	defer t.changed.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.vms, id)
	delete(t.names, id)
	if t.names[name] == id { // a new VM may have taken it while this one's record was being removed
		delete(t.names, name)
	}
	t.count--
}

// Match returns the VM with a name or an id, or else those whose ids begin so.
func (t *Table[V]) Match(ref string) (matches []V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v, ok := t.vms[t.names[ref]]; ok {
		return []V{v}
	}
	for id, v := range t.vms {
		if ref != "" && strings.HasPrefix(id, ref) {
			matches = append(matches, v)
		}
	}
	return matches
}

// ByID returns the zero value if there is no such VM.
func (t *Table[V]) ByID(id string) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.vms[id]
}

// All returns the VMs in no order.
func (t *Table[V]) All() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.vms))
}

// MarkStarting keeps a VM's name, and a place for it, until done.
func (t *Table[V]) MarkStarting(v V) (done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v.Read().State == api.StateSuspended {
		if err := t.checkRoom(1); err != nil {
			return nil, err
		}
	}
	t.starting[v] = true
	return func() {
		defer t.changed.Notify()
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.starting, v)
	}, nil
}

// checkRoom needs mu.
func (t *Table[V]) checkRoom(n int) error {
	count := t.count
	if n == 0 || count+n <= t.limit {
		return nil
	}
	for _, v := range t.vms {
		if !t.starting[v] && v.Read().State == api.StateSuspended {
			count--
		}
	}
	if count+n > t.limit {
		return errs.Unavailable("%d more sandboxes would pass the limit of %d, as there are %d; remove or suspend some, or raise max-sandboxes", n, t.limit, count)
	}
	return nil
}
