package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"sync"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/connect"
)

const (
	maxWatchers = 16
	// maxPending is how many bytes of events a watcher holds between two polls.
	maxPending = 1 << 20
)

var eventTypes = map[wire.Operation]string{
	wire.Created: "EVENT_TYPE_CREATE", wire.Written: "EVENT_TYPE_WRITE", wire.Removed: "EVENT_TYPE_REMOVE",
	wire.Renamed: "EVENT_TYPE_RENAME", wire.ModeChanged: "EVENT_TYPE_CHMOD",
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type,omitempty"`
	Entry *entry `json:"entry,omitempty"`
}

// watch returns a call that tells started when no more is missed, and then use of each event.
func (c call) watch(req pathRequest, started func() error, use func(fileEvent) error) func(context.Context, wire.Client) error {
	at, options := placeOf(c.user(), req.Path), wire.WatchOptions{Recursive: req.Recursive, Entries: req.IncludeEntry}
	return func(ctx context.Context, agent wire.Client) error {
		return wire.PlaceClient{Agent: agent}.WatchPlace(ctx, at, options, func(change wire.Change) error {
			if change.Operation == wire.Watching {
				return started()
			}
			return use(fileEvent{change.Name, eventTypes[change.Operation], entryOf(change.Entry)})
		})
	}
}

func watchDir(c call, out *connect.Sender) error {
	req, err := connect.ReceiveOnly[pathRequest](c.r)
	if err != nil {
		return err
	}
	defer out.KeepAlive(c.keepAliveInterval(), map[string]none{"keepalive": {}})()
	return c.follow(c.watch(req,
		func() error { return out.Send(map[string]none{"start": {}}) },
		func(e fileEvent) error { return out.Send(map[string]fileEvent{"filesystem": e}) }))
}

// A watcher collects events for a caller that polls. Its fields are guarded as its [activity] is.
type watcher struct {
	stop    func()
	events  []json.RawMessage
	pending int
	failure error
}

func createWatcher(c call, req pathRequest) (_ any, err error) {
	ctx, stop := context.WithCancelCause(c.Tasks)
	id, w, started := rand.Text(), &watcher{stop: func() { stop(nil) }}, make(chan struct{})
	c.withActivity(c.box, func(a *activity) {
		if len(a.watchers) == maxWatchers {
			maps.DeleteFunc(a.watchers, func(_ string, w *watcher) bool { return w.failure != nil })
		}
		if len(a.watchers) == maxWatchers {
			stop(connect.Errorf(connect.ResourceExhausted, "a sandbox may have %d watchers; stop one first", maxWatchers))
		} else {
			a.watchers[id] = w
		}
	})
	announce := sync.OnceFunc(func() { close(started) })
	watch := c.watch(req, func() error { announce(); return nil }, func(e fileEvent) (err error) {
		encoded := httpapi.Encode(e)
		c.withActivity(c.box, func(*activity) {
			if w.events, w.pending = append(w.events, encoded), w.pending+len(encoded); w.pending > maxPending {
				err = connect.Errorf(connect.ResourceExhausted, "the watcher was not polled in time, and has missed events")
			}
		})
		return err
	})
	c.Tasks.Go(func() {
		failure := cmp.Or(c.Guests.WithAgent(ctx, c.vm.ID, watch), wire.ErrProtocol)
		c.withActivity(c.box, func(*activity) { w.failure = failure })
		stop(failure)
	})
	select {
	case <-started:
		return watcherRequest{id}, nil
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-c.r.Context().Done():
		err = context.Cause(c.r.Context())
	}
	_, _ = removeWatcher(c, watcherRequest{id}) // it may not have been added
	return nil, err
}

type watcherRequest struct {
	ID string `json:"watcherId"`
}

func (c call) withWatcher(id string, do func(*activity, *watcher) error) (err error) {
	c.withActivity(c.box, func(a *activity) {
		if err = connect.Errorf(connect.NotFound, "there is no watcher %.64q", id); a.watchers[id] != nil {
			err = do(a, a.watchers[id])
		}
	})
	return err
}

func getWatcherEvents(c call, req watcherRequest) (any, error) {
	events := []json.RawMessage{}
	err := c.withWatcher(req.ID, func(_ *activity, w *watcher) error {
		if events, w.events, w.pending = append(events, w.events...), nil, 0; len(events) == 0 && w.failure != nil {
			return connect.Errorf(connect.NotFound, "the watcher has ended: %v", w.failure)
		}
		return nil
	})
	return map[string]any{"events": events}, err
}

func removeWatcher(c call, req watcherRequest) (any, error) {
	return none{}, c.withWatcher(req.ID, func(a *activity, w *watcher) error {
		w.stop()
		delete(a.watchers, req.ID)
		return nil
	})
}
