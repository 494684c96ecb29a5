package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// show prints a result: v as JSON, or what text writes, with tabs between columns.
func (a *app) show(v any, text func(w io.Writer)) error {
	a.notices.endBar()
	if a.json {
		return a.showJSON(v)
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	text(w)
	return w.Flush()
}

func (a *app) showJSON(v any) error {
	e := json.NewEncoder(a.stdout)
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

// showNew prints the ids of new VMs, and tells how long each took to answer.
func (a *app) showNew(v any, vms []api.Sandbox) error {
	return a.show(v, func(w io.Writer) {
		for _, vm := range vms {
			a.notices.printf("%s answered after %s", vm.Name, micros(vm.ReadyMicros))
			fmt.Fprintln(w, vm.ID)
		}
	})
}

// removeAll goes on after a failure, as rm(1) does.
func (a *app) removeAll(ctx context.Context, names []string, remove func(context.Context, string) error) error {
	removed := []string{}
	for _, name := range names {
		err := remove(ctx, name)
		switch {
		case err == nil:
			removed = append(removed, name)
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			a.notices.printf("%v", err)
		}
	}
	if err := a.show(map[string][]string{"removed": removed}, func(io.Writer) {}); err != nil {
		return err
	}
	if len(removed) < len(names) {
		return exitCode(codeFailure)
	}
	return nil
}

func row(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = fmt.Sprint(cell); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(w, strings.Join(texts, "\t"))
}

func micros(us int64) string {
	switch {
	case us < 1e3:
		return fmt.Sprintf("%d µs", us)
	case us < 1e6:
		return fmt.Sprintf("%.1f ms", float64(us)/1e3)
	default:
		return fmt.Sprintf("%.2f s", float64(us)/1e6)
	}
}

func age(unix int64) string {
	const day = 24 * time.Hour
	switch d := max(0, time.Since(time.Unix(unix, 0))); {
	case unix <= 0:
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

func guestOf(image, workload string) string {
	if workload != "" {
		return "workload " + workload
	}
	return image
}

// notices writes all that is not a result to standard error.
type notices struct {
	w        io.Writer
	terminal bool

	mu   sync.Mutex
	task string                   // the measured work in hand; guarded by mu
	bar  *progressbar.ProgressBar // nil except on a terminal; guarded by mu
}

func newNotices(w io.Writer) *notices {
	f, ok := w.(*os.File)
	return &notices{w: w, terminal: ok && term.IsTerminal(int(f.Fd()))}
}

func (n *notices) printf(format string, args ...any) { n.say(fmt.Sprintf(format, args...)) }

func (n *notices) say(text string) {
	n.endBar()
	fmt.Fprintln(n.w, "ramify:", text)
}

// progress draws measured work as a bar on a terminal, and names it once elsewhere.
func (n *notices) progress(p api.Progress) {
	if p.Total == 0 {
		n.say(p.Text)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.task == p.Text:
	case n.terminal:
		n.bar = progressbar.NewOptions64(p.Total, progressbar.OptionSetWriter(n.w),
			progressbar.OptionSetDescription(p.Text), progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true), progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
	default:
		fmt.Fprintln(n.w, "ramify:", p.Text)
	}
	n.task = p.Text
	if n.bar != nil {
		_ = n.bar.Set64(p.Done) // only drawing can fail
	}
}

func (n *notices) endBar() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.bar != nil {
		_ = n.bar.Clear() // only drawing can fail
	}
	n.task, n.bar = "", nil
}
