package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func TestPartsShowTheirFigures(t *testing.T) {
	const host, time = `on (direct KVM|the emulated host):\n`, `[0-9.]+ (µs|ms|s)`
	picture := filepath.Join(t.TempDir(), "branch.svg")
	for name, c := range map[string]struct {
		kind harness.Kind
		play func(context.Context, stage) error
		want string
	}{
		"Linux": {harness.Linux, linuxBranch{picture}.play,
			`(?s)(I went (left|right|straight on|home)\n.*){4}` + host +
				` +the source's pause +` + time + `\n +dirty pages +[1-9]\d*\n( +first result of \w+ +` + time + `[^\n]*\n){3}`},
		"Workload": {harness.Workload, comparison{memory: "64M", churned: "4M", written: "16M", rounds: 1}.play,
			`(?s)ok: 5120 pages.*` + host + ` +full +` + time + `\n +live +` + time + `, which is \d+ times shorter`},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			if err := perform(harness.Context(t), &out, c.kind, c.play); err != nil || !regexp.MustCompile(c.want).MatchString(out.String()) {
				t.Errorf("the error is %v, and the output should match %s\n%s", err, c.want, &out)
			}
		})
	}
	drawn := `(?s)paused for ` + time + `.*>a<.*>home<.*ready in ` + time + `.*>b-3<.*>straight on<`
	if svg, err := os.ReadFile(picture); !regexp.MustCompile(drawn).Match(svg) {
		t.Errorf("the error is %v, and the picture should match %s\n%s", err, drawn, svg)
	}
}

func TestOnlyAVMsOwnEndingPasses(t *testing.T) {
	for _, story := range []string{"left", beginning, beginning + " right", beginning + " right left"} {
		if checkStory("a", story, "left") == nil {
			t.Errorf("%q passed", story)
		}
	}
}

func TestInterruptLeavesNothing(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var home *harness.Home
	err := perform(ctx, io.Discard, harness.Workload, func(ctx context.Context, s stage) error {
		home = s.home
		if _, err := s.show(ctx, "boot", "--workload", "idle", "--name", "w"); err != nil {
			return err
		}
		interrupt()
		_, err := s.show(ctx, "logs", "-f", "w")
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the error is %v", err)
	}
	if left, err := home.Processes(); err != nil || len(left) > 0 {
		t.Errorf("the processes %v are left, %v", left, err)
	}
	if _, err := os.Stat(home.Root); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the home is left: %v", err)
	}
}
