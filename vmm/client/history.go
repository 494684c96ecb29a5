package client

import (
	"context"
	"net/http"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A HistoryFilter narrows the history. The zero value keeps all of it.
type HistoryFilter struct {
	// Kind is [api.KindSandbox] or [api.KindSnapshot].
	Kind string
	// LiveOnly leaves out what has ended.
	LiveOnly bool
	// Labels must all match.
	Labels map[string]string
	// Limit keeps only the newest entries that match.
	Limit int
}

func (f HistoryFilter) rejects(e api.HistoryEntry) bool {
	for key, want := range f.Labels {
		if value, ok := e.Labels[key]; !ok || value != want {
			return true
		}
	}
	return false
}

// History lists sandboxes and snapshots, present and past, newest first.
func (c *Client) History(ctx context.Context, f HistoryFilter) ([]api.HistoryEntry, error) {
	p := route("history").with("live_only", f.LiveOnly)
	if f.Kind != "" {
		p = p.with("kind", f.Kind)
	}
	// The daemon does not match labels here, so its limit would cut too early.
	if f.Limit != 0 && len(f.Labels) == 0 {
		p = p.with("limit", f.Limit)
	}
	entries, err := call[[]api.HistoryEntry](ctx, c, http.MethodGet, p, nil)
	entries = slices.DeleteFunc(entries, f.rejects)
	if f.Limit > 0 {
		entries = entries[:min(len(entries), f.Limit)]
	}
	return entries, err
}
