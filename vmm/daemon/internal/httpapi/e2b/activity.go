package e2b

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

// maxKept is how many lines of its log, and how many samples, are kept of a sandbox.
const maxKept = 200

// An activity is what this daemon has seen of a sandbox.
type activity struct {
	log      []logEntry
	samples  []sample
	usage    wire.Usage // at the last sample
	watchers map[string]*watcher
}

// An activityTable holds activities by the ids of their VMs. The zero value is empty.
type activityTable struct {
	mu    sync.Mutex
	byVM  map[string]*activity // guarded by mu, as they are themselves
	alive int                  // guarded by mu; how many there were after the last sweep
}

// withActivity calls do under the table's lock.
func (s *service) withActivity(b box, do func(*activity)) {
	t := &s.activity
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byVM[b.vm.ID] == nil {
		if t.byVM == nil {
			t.byVM = map[string]*activity{}
		} else if len(t.byVM) > 2*t.alive {
			maps.DeleteFunc(t.byVM, func(id string, _ *activity) bool {
				_, err := s.VMs.Status(id)
				return err != nil
			})
			t.alive = len(t.byVM)
		}
		t.byVM[b.vm.ID] = &activity{watchers: map[string]*watcher{}}
	}
	do(t.byVM[b.vm.ID])
}

func appendKept[T any](kept []T, next T) []T { return append(kept[max(0, len(kept)+1-maxKept):], next) }

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Fields    struct{}  `json:"fields"`
}

func (s *service) logf(b box, format string, args ...any) {
	entry := logEntry{Timestamp: time.Now().UTC(), Level: "info", Message: wire.Printable(fmt.Sprintf(format, args...))}
	s.withActivity(b, func(a *activity) { a.log = appendKept(a.log, entry) })
}

func (c control) logs(w *httpapi.Reply, r *http.Request, b box, _ struct{}) error {
	start, err := httpapi.QueryInt(r, "start", 0, 0, math.MaxInt)
	entries := []logEntry{{Timestamp: b.startedAt(), Level: "info", Message: "the sandbox was started from the template " + b.Template}}
	c.withActivity(b, func(a *activity) { entries = append(entries, a.log...) })
	entries = slices.DeleteFunc(entries, func(e logEntry) bool { return e.Timestamp.UnixMilli() < int64(start) })
	// The command line reads this older form.
	lines := make([]map[string]any, len(entries))
	for i, e := range entries {
		lines[i] = map[string]any{"timestamp": e.Timestamp, "line": string(httpapi.Encode(map[string]string{"level": e.Level, "message": e.Message}))}
	}
	return w.OK(map[string]any{"logs": lines, "logEntries": entries}, err)
}

type sample struct {
	Timestamp  time.Time `json:"timestamp"`
	Unix       int       `json:"timestampUnix"`
	CPUCount   int       `json:"cpuCount"`
	CPUUsedPct float64   `json:"cpuUsedPct"`
	MemUsed    int64     `json:"memUsed"`
	MemTotal   int64     `json:"memTotal"`
	MemCache   int64     `json:"memCache"`
	DiskUsed   int64     `json:"diskUsed"`
	DiskTotal  int64     `json:"diskTotal"`
}

// measure adds a sample, unless this second has one. Its share of the processors is that since the last.
func (c control) measure(ctx context.Context, b box) error {
	now := time.Now().UTC().Truncate(time.Second)
	return c.Guests.Ask(ctx, b.vm.ID, func(ctx context.Context, agent wire.Client) error {
		u, err := agent.Usage(ctx)
		if err != nil {
			return err
		}
		c.withActivity(b, func(a *activity) {
			if n := len(a.samples); n > 0 && !a.samples[n-1].Timestamp.Before(now) {
				return
			}
			busy := float64(u.BusyTicks-a.usage.BusyTicks) / float64(max(1, u.AllTicks-a.usage.AllTicks))
			a.usage, a.samples = u, appendKept(a.samples, sample{
				now, int(now.Unix()), b.vm.CPUs, math.Round(1e4*min(max(busy, 0), 1)) / 100, u.MemoryUsed, u.Memory, u.MemoryInCaches, u.DiskUsed, u.Disk,
			})
		})
		return nil
	})
}

// metrics samples a guest only when it is asked, so that one which nobody watches stays asleep.
func (c control) metrics(w *httpapi.Reply, r *http.Request, b box, _ struct{}) error {
	start, badStart := httpapi.QueryInt(r, "start", 0, 0, math.MaxInt)
	end, badEnd := httpapi.QueryInt(r, "end", math.MaxInt, 0, math.MaxInt)
	err := cmp.Or(badStart, badEnd)
	if err == nil && b.vm.Running() {
		err = c.measure(r.Context(), b)
	}
	samples := []sample{}
	c.withActivity(b, func(a *activity) { samples = append(samples, a.samples...) })
	return w.OK(slices.DeleteFunc(samples, func(s sample) bool { return s.Unix < start || s.Unix > end }), err)
}
