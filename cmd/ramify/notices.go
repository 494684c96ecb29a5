package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/ramify-vmm/ramify/cmd/ramify/internal/printable"
	"github.com/ramify-vmm/ramify/cmd/ramify/internal/tty"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	barInterval = 100 * time.Millisecond
	// lineInterval spaces the lines that stand in for a bar where there is no terminal.
	lineInterval = 10 * time.Second
)

// notices writes all that is not a result to standard error.
type notices struct {
	w        io.Writer
	terminal bool

	mu   sync.Mutex
	task string                   // the measured work in hand; guarded by mu
	told time.Time                // when its last line was printed; guarded by mu
	bar  *progressbar.ProgressBar // nil except on a terminal; guarded by mu
}

func newNotices(w io.Writer) *notices { return &notices{w: w, terminal: tty.File(w) != nil} }

func (n *notices) printf(format string, args ...any) { n.say(fmt.Sprintf(format, args...)) }

func (n *notices) say(text string) {
	n.endBar()
	fmt.Fprintln(n.w, "ramify:", printable.Text(text))
}

// progress shows work that is measured in bytes, or not at all.
func (n *notices) progress(p api.Progress) {
	n.measure(p.Text, p.Done, p.Total, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
}

// once is progress for a command that repeats its requests: it tells each text once.
func (n *notices) once() func(api.Progress) {
	var told sync.Map
	return func(p api.Progress) {
		if _, again := told.LoadOrStore(p.Text, true); !again {
			n.say(p.Text)
		}
	}
}

// count shows work that is measured in steps, or not at all.
func (n *notices) count(task string, done, total int) {
	n.measure(task, int64(done), int64(total), progressbar.OptionShowCount())
}

// measure draws a bar on a terminal, and elsewhere prints a line now and then.
// A total of zero makes a plain notice, and a negative one is not known.
func (n *notices) measure(task string, done, total int64, options ...progressbar.Option) {
	if total == 0 {
		n.say(task)
		return
	}
	task = printable.Line(task)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.task != task && n.terminal:
		n.clear()
		n.bar = progressbar.NewOptions64(max(total, -1), append(options, progressbar.OptionSetWriter(n.w),
			progressbar.OptionSetDescription(task), progressbar.OptionThrottle(barInterval),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())...)
	case n.task != task:
		fmt.Fprintln(n.w, "ramify:", task)
		n.told = time.Now()
	case !n.terminal && total > 0 && time.Since(n.told) >= lineInterval:
		fmt.Fprintf(n.w, "ramify: %s: %d%%\n", task, 100*done/total)
		n.told = time.Now()
	}
	n.task = task
	if n.bar != nil {
		_ = n.bar.Set64(done) // only drawing can fail
	}
}

func (n *notices) endBar() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clear()
}

// clear needs mu.
func (n *notices) clear() {
	if n.bar != nil {
		_ = n.bar.Clear() // only drawing can fail
	}
	n.task, n.bar = "", nil
}
