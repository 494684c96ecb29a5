package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	// featureScale is how many times larger the second input is.
	featureScale = 10
	// A feature is flagged if its time grows by more than maxGrowth, or each further unit costs more than maxOverFloor
	// times its floor.
	maxGrowth, maxOverFloor = 1.5 * featureScale, 10

	viaCLI, viaClient = "command line", "Go client"
	floorName         = "floor"
	featureTime       = "time"
)

// A unit is what the size of an input counts.
type unit string

// The floor of bytes is to write them to a file and sync that, and that of files to make them. VMs and tags have none.
const (
	inMiB   unit = "MiB"
	inFiles unit = "files"
	inVMs   unit = "VMs"
)

// A fixture is an input of one size, and the features that work on it, in order.
type fixture struct {
	unit unit
	// small is its size on direct KVM and on the emulated host. Neither is a round number that anyone has tuned to.
	small [2]int
	run   func(ctx context.Context, f *featureRun, n int)
}

// Features times each feature whose work grows with its input, through the command line and the Go client, on a small
// input and one ten times larger. With Linux those are the features of files and commands, and otherwise the rest.
type Features struct {
	Linux  bool
	Rounds int
}

// Check implements [Suite].
func (f *Features) Check() error { return ifGiven("rounds", f.Rounds, maxRounds) }

func (f *Features) needsLinux() bool { return f.Linux }

func (f *Features) describe() (name, about string) {
	return "features", fmt.Sprintf("%d rounds of each feature that grows with its input, with %s", f.Rounds, Subject{Linux: f.Linux})
}

func (f *Features) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &f.Rounds, 3, 1)
	return cmp.Or(t.includeCLI(), Subject{Linux: f.Linux}.prepare(ctx, t))
}

// A featureRun times the features of one fixture. After a failure its steps do nothing.
type featureRun struct {
	s    *session
	r    *Report
	at   point
	dir  string // is empty at first
	vm   string // of Linux
	err  error
	note func(feature, via string)
}

// do is a step that is not timed.
func (f *featureRun) do(step func() error) {
	if f.err == nil {
		f.err = step()
	}
}

func (f *featureRun) time(feature, via string, step func() error) {
	f.do(func() error {
		f.note(feature, via)
		if err := f.r.time(featureTime, at("feature", feature, "via", via).with(f.at[0].name, f.at[0].value), step); err != nil {
			return fmt.Errorf("%s: %w", feature, err)
		}
		return nil
	})
}

// cli times a command, whose words have no spaces.
func (f *featureRun) cli(ctx context.Context, feature, line string, more ...string) {
	f.time(feature, viaCLI, func() error { _, err := f.s.cli(ctx, append(strings.Fields(line), more...)...); return err })
}

func (f *featureRun) path(name string) string { return filepath.Join(f.dir, name) }

func (f *Features) measure(ctx context.Context, s *session, r *Report) (err error) {
	fixtures, vm := storeFixtures, ""
	if f.Linux {
		fixtures = guestFixtures
		if vm, err = s.source(ctx, Guest{}); err != nil {
			return err
		}
	}
	type timedFeature struct {
		name, via string
		unit      unit
		small     int
	}
	var trials []trial
	var timed []timedFeature
	seen := map[timedFeature]bool{}
	for _, x := range fixtures {
		small := x.small[either(s.emulated, 1, 0)]
		for _, n := range []int{small, featureScale * small} {
			trials = append(trials, trial{fmt.Sprint(n, " ", x.unit), func(ctx context.Context) error {
				run := &featureRun{s: s, r: r, at: at(string(x.unit), n), vm: vm, note: func(name, via string) {
					if t := (timedFeature{name, via, x.unit, small}); !seen[t] && name != floorName {
						seen[t], timed = true, append(timed, t)
					}
				}}
				run.dir, run.err = os.MkdirTemp(s.dir, "feature-")
				run.do(func() error { return s.rest(ctx) })
				x.run(ctx, run, n)
				return cmp.Or(run.err, os.RemoveAll(run.dir))
			}})
		}
	}
	err = s.rounds(ctx, "timing features", f.Rounds, trials...)
	for _, t := range timed {
		medians := func(name, via string) (small, large float64) {
			p := at("feature", name, "via", via)
			return r.median(featureTime, p.with(string(t.unit), t.small)), r.median(featureTime, p.with(string(t.unit), featureScale*t.small))
		}
		small, large := medians(t.name, t.via)
		smallFloor, largeFloor := medians(floorName, floorName)
		r.flag(fmt.Sprintf("%s, %s: ten times the input", t.name, t.via), large/small, maxGrowth)
		r.flag(fmt.Sprintf("%s, %s: each further unit / its floor", t.name, t.via), (large-small)/max(largeFloor-smallFloor, largeFloor/2), maxOverFloor)
	}
	return err
}

// flag adds a target only if it is missed, since most of some hundred are met.
func (r *Report) flag(name string, ratio, bound float64) {
	if ratio > bound {
		r.checkTarget(name, ratio, times, atMost, bound)
	}
}
