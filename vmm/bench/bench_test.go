package bench

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestMain(m *testing.M) {
	readInterval = time.Millisecond // the fake daemon is always at rest
	m.Run()
}

func counts(r *Report) string {
	var parts []string
	for _, s := range r.Series {
		parts = append(parts, fmt.Sprintf("%s=%d", s.Name, s.Count))
	}
	return strings.Join(parts, ", ")
}

func failedChecks(r *Report) (names []string) {
	for _, c := range r.Checks {
		if !c.OK {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestLoadTimesEachCycleButTheWarmUp(t *testing.T) {
	r, err := Run(t.Context(), newFakeDaemon().serve(t), Load{Cycles: 30, Concurrency: 4}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if want := "create=30, create: load=30, exec=30, delete=30, cycle=30"; counts(r) != want || !r.Sound() || len(r.Checks) != 6 {
		t.Errorf("got %+v, want %s", r, want)
	}
}

func TestLoadFindsAWrongResponseAndALeak(t *testing.T) {
	d := newFakeDaemon()
	d.response = func(n int) api.ExecOutput {
		if n == 15 {
			d.descriptors++
			return api.ExecOutput{Stdout: "garbage"}
		}
		return api.ExecOutput{Stdout: "ready\n"}
	}
	r, err := Run(t.Context(), d.serve(t), Load{Cycles: 30, Concurrency: 2}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(failedChecks(r), []string{"no error", "no leak of descriptors"}) || r.Sound() || !strings.HasSuffix(counts(r), "cycle=29") {
		t.Errorf("got %+v", r)
	}
}

func TestSpareWorkersAreNoLeak(t *testing.T) {
	before := api.Usage{SpareWorkers: 1, Workers: 1}
	for after, ok := range map[api.Usage]bool{
		{SpareWorkers: 3, Workers: 3}: true,
		{SpareWorkers: 3, Workers: 4}: false,
		{SpareWorkers: 1, Workers: 2}: false,
		{SpareWorkers: 0, Workers: 1}: false,
		{SpareWorkers: 0, Workers: 0}: true,
	} {
		if got := resources[0].check(before, after); got.OK != ok {
			t.Errorf("got %+v, want OK to be %t", got, ok)
		}
	}
}

func TestAnInterruptedRunReportsAndCleansUp(t *testing.T) {
	for _, suite := range []Suite{Load{Cycles: 1000, Concurrency: 1}, FirstExec{Rounds: 1000}} {
		ctx, cancel := context.WithCancel(t.Context())
		d := newFakeDaemon()
		d.response = func(n int) api.ExecOutput {
			if n == 20 {
				cancel()
			}
			return api.ExecOutput{Stdout: "ready\n"}
		}
		r, err := Run(ctx, d.serve(t), suite, Options{})
		cancel()
		if !errors.Is(err, context.Canceled) || r.Complete || len(r.Series) == 0 || failedChecks(r) != nil {
			t.Errorf("got %v and %+v", err, r)
		}
	}
}

func TestFirstExecTimesAllFourWays(t *testing.T) {
	r, err := Run(t.Context(), newFakeDaemon().serve(t), FirstExec{Rounds: 3}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if want := "cold boot=3, resume=3, pool claim=3, warm exec=3"; counts(r) != want || len(r.Targets) != 1 {
		t.Errorf("got %+v, want %s", r, want)
	}
}

func TestAMissIsNotTimedAsAClaim(t *testing.T) {
	d := newFakeDaemon()
	d.poolsMiss = true
	r, err := Run(t.Context(), d.serve(t), FirstExec{Rounds: 3}, Options{})
	if err == nil || !strings.Contains(err.Error(), "pool claim: the VM's origin") || r.find(poolClaim, nil) != nil {
		t.Errorf("got %v and %+v", err, r)
	}
}

func TestTextAndCSVGiveTheSameVerdicts(t *testing.T) {
	r := &Report{Suite: "s", Host: Host{Kind: api.HostEmulated}, Complete: true}
	r.addSeries("slow", []time.Duration{2 * time.Millisecond, 3 * time.Millisecond, 10 * time.Millisecond})
	r.addSeries("fast", []time.Duration{1500 * time.Microsecond})
	r.addTarget("slow", "fast", atMost, 2)
	r.addTarget("slow", "fast", atLeast, 100)
	r.sumUp()

	var text, table strings.Builder
	if err := errors.Join(r.WriteText(&text), WriteCSV(&table, r)); err != nil {
		t.Fatal(err)
	}
	words := strings.Join(strings.Fields(text.String()), " ")
	for _, want := range []string{
		"EMULATED", "slow 3 2.00 5.00 3.00 10.0 10.0 10.0",
		"met slow / fast 2.00 times, and the target is at most 2", "MISSED slow / fast 2.00 times, and the target is at least 100",
	} {
		if !strings.Contains(words, want) {
			t.Errorf("the text lacks %q:\n%s", want, &text)
		}
	}
	if _, err := csv.NewReader(strings.NewReader(table.String())).ReadAll(); err != nil {
		t.Error(err)
	}
	for _, want := range []string{"s,emulated,series,slow,mean_us,5000\n", "at most,2\ns,emulated,target,slow / fast,met,true\n", "met,false\n"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("the CSV lacks %q:\n%s", want, &table)
		}
	}
}
