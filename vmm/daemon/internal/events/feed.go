package events

import (
	"context"
	"sync"
)

// feedBacklog is how many events a follower may be behind.
const feedBacklog = 4096

// A Feed passes events on to followers that come and go, and never waits for one. The zero value has none.
type Feed struct {
	mu        sync.Mutex
	followers map[chan Event]bool // guarded by mu
}

// Observe is a subscriber of a [Bus].
func (f *Feed) Observe(_ context.Context, e Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for follower := range f.followers {
		select {
		case follower <- e:
		default:
			delete(f.followers, follower)
			close(follower)
		}
	}
}

// Follow returns the events from now until stop is called. The channel is closed if one of them is lost.
func (f *Feed) Follow() (_ <-chan Event, stop func()) {
	follower := make(chan Event, feedBacklog)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.followers == nil {
		f.followers = map[chan Event]bool{}
	}
	f.followers[follower] = true
	return follower, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.followers, follower)
	}
}
