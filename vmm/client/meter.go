package client

import (
	"sync"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A Meter is a writer that counts its bytes, and reports them as progress. It is safe for concurrent use.
type Meter struct {
	// Text and Total are those of each report. While Total is zero there is none, since it would read as a plain notice.
	Text  string
	Total int64
	// Report may be nil. Its calls do not overlap.
	Report func(api.Progress)

	mu   sync.Mutex
	done int64 // guarded by mu
}

// Add counts bytes that were not written to the meter.
func (m *Meter) Add(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done += bytes; m.Report != nil && m.Total != 0 {
		m.Report(api.Progress{Text: m.Text, Done: m.done, Total: m.Total})
	}
}

func (m *Meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}

// Count returns the bytes so far.
func (m *Meter) Count() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.done
}
