package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/ramify-vmm/ramify/cmd/internal/printable"
	"github.com/ramify-vmm/ramify/cmd/internal/tty"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	barInterval = 100 * time.Millisecond
	// lineInterval spaces the lines that stand in for a bar where there is no terminal.
	lineInterval = 10 * time.Second
)

// Notices writes all that is not a result to standard error.
type Notices struct {
	w        io.Writer
	terminal bool

	mu   sync.Mutex
	task string                   // the measured work in progress; guarded by mu
	told time.Time                // when its last line was printed; guarded by mu
	bar  *progressbar.ProgressBar // nil except on a terminal; guarded by mu
}

func newNotices(w io.Writer) *Notices { return &Notices{w: w, terminal: tty.File(w) != nil} }

// Printf is Say with a format.
func (n *Notices) Printf(format string, args ...any) { n.Say(fmt.Sprintf(format, args...)) }

// Say prints one notice.
func (n *Notices) Say(text string) {
	n.EndBar()
	fmt.Fprintln(n.w, "ramify:", printable.Text(text))
}

// Progress shows work that is measured in bytes, or not at all.
func (n *Notices) Progress(p api.Progress) {
	n.measure(p.Text, p.Done, p.Total, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
}

// Bar is Progress that shows only on a terminal.
func (n *Notices) Bar(p api.Progress) {
	if n.terminal {
		n.Progress(p)
	}
}

// Once is Progress for a command that repeats its requests: it tells each text once.
func (n *Notices) Once() func(api.Progress) {
	var told sync.Map
	return func(p api.Progress) {
		if _, again := told.LoadOrStore(p.Text, true); !again {
			n.Say(p.Text)
		}
	}
}

// Count shows work that is measured in steps, or not at all.
func (n *Notices) Count(task string, done, total int) {
	n.measure(task, int64(done), int64(total), progressbar.OptionShowCount())
}

// measure draws a bar on a terminal, and elsewhere prints a line now and then.
// A total of zero makes a plain notice, and a negative one is not known.
func (n *Notices) measure(task string, done, total int64, options ...progressbar.Option) {
	if total == 0 {
		n.Say(task)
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

// EndBar removes the progress bar, if there is one.
func (n *Notices) EndBar() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clear()
}

// clear needs mu.
func (n *Notices) clear() {
	if n.bar != nil {
		_ = n.bar.Clear() // only drawing can fail
	}
	n.task, n.bar = "", nil
}
