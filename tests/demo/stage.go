package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// A stage runs commands in a home and shows them.
type stage struct {
	home *harness.Home
	out  io.Writer
}

// host names where the VMs run.
func (s stage) host() string {
	if s.home.Host == api.HostKVM {
		return "direct KVM"
	}
	return "the emulated host"
}

// say begins a step, with its text as a shell's comment.
func (s stage) say(format string, args ...any) {
	fmt.Fprintf(s.out, "\n# %s\n", strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n# "))
}

// prompt shows a command as it would be typed.
func (s stage) prompt(args []string) {
	words := []string{"$ ramify"}
	for _, arg := range args {
		if strings.ContainsAny(arg, ` ;&|<>()$"*`) {
			arg = "'" + arg + "'"
		}
		words = append(words, arg)
	}
	fmt.Fprintln(s.out, strings.Join(words, " "))
}

// show runs a command, with its notices as they come, and returns its output.
func (s stage) show(ctx context.Context, args ...string) (string, error) {
	s.prompt(args)
	var stdout strings.Builder
	cmd := s.home.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, s.out
	err := cmd.Run()
	fmt.Fprint(s.out, stdout.String())
	if err != nil {
		return "", fmt.Errorf("ramify %s: %w", args[0], err)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// branch shows a branch, and leaves its figures to the caller.
func (s stage) branch(ctx context.Context, args ...string) (b api.Branch, err error) {
	args = append(append([]string{"branch"}, args...), "--json")
	s.prompt(args)
	text, err := s.home.Output(ctx, args...)
	if err != nil {
		return b, err
	}
	return b, json.Unmarshal([]byte(text), &b)
}

// table shows rows whose cells are parted by tabs.
func (s stage) table(rows ...string) error {
	w := tabwriter.NewWriter(s.out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, "    "+row)
	}
	return w.Flush()
}

func micros(us int64) string { return brief(time.Duration(us) * time.Microsecond) }

func brief(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
	default:
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
}
