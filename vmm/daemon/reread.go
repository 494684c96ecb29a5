package daemon

import "sync"

// rereading returns a function that gives what read does now, or else what it last could. A file that
// is being replaced may be missing for a moment, or not yet match another.
func rereading[T any](read func() (T, error)) (func() T, error) {
	var mu sync.Mutex
	last, err := read()
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if now, err := read(); err == nil {
			last = now
		}
		return last
	}, err
}
