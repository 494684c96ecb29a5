package sandbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const idleGuest = "--workload idle --mem 64M"

func names(r harness.CLI, flags string) string {
	r.T.Helper()
	var all []string
	for _, vm := range harness.MustJSON[[]api.Sandbox](r, line("ls %s", flags)...) {
		all = append(all, vm.Name)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestLabelsSelectAndEachChildIsReported(t *testing.T) {
	r := workload(t)
	r.Must(line("boot %s --name a --label team=x --label role=source", idleGuest)...)
	branch := r.Try(line("branch a -n 2 --name kid --tag t -l role=child --timings")...)
	contains(t, "the notices", branch.Stderr, "the branch took", "kid-1 is ready", "kid-2 is ready", "%")
	equal(t, "the number of ids", len(strings.Fields(branch.Stdout)), 2)
	resume := r.Try(line("resume t -n 2 --name again -l team=y --partial --timings")...)
	contains(t, "the notices", resume.Stderr, "again-1 took", "again-2 is ready")

	equal(t, "team x", names(r, "-l team=x"), "a kid-1 kid-2")
	equal(t, "its children", names(r, "-l team=x -l role=child"), "kid-1 kid-2")
	equal(t, "team z", names(r, "-l team=z"), "")
	contains(t, "ls", r.Must("ls"), "role=source,team=y running")
}

func TestHistoryTellsWhyEachEnded(t *testing.T) {
	r := workload(t)
	brief := r.Must(line("boot %s -l fate=timer --name brief --ttl 0.3", idleGuest)...)
	r.Try("logs", "-f", brief) // returns when the VM ends, or fails if it has
	r.Must(line("boot %s -l fate=timer --name unused --idle 300ms", idleGuest)...)
	// To follow this one would be to use it.
	for ctx := harness.Context(t); harness.MustJSON[[]api.Sandbox](r, "ls")[0].State != api.StateSuspended; check(t, ctx.Err()) {
	}
	r.Must(line("run %s --name once --ttl 2d -- verify", idleGuest)...)
	r.Must("shutdown") // waits for what is under way, and the history outlasts it

	contains(t, "the history", r.Must("ls", "--all"), "expired", "idle, stored as unused", "removed")
	equal(t, "the VMs left", names(r, ""), "unused")
	newest := harness.MustJSON[[]api.HistoryEntry](r, line("ls --all -n 1 -l fate=timer")...)
	if len(newest) != 1 || newest[0].Name != "unused" {
		t.Errorf("the newest with the label is %+v", newest)
	}
}

func TestTheTreeDrawsTheLineage(t *testing.T) {
	r := workload(t)
	for _, command := range []string{
		"boot " + idleGuest + " --name a", "snapshot create a base", "resume base --name b",
		"snapshot create a left", "snapshot create a gone", "snapshot create a leaf", "snapshot rm gone",
		"exec b -- touch 8M", "snapshot create b right",
	} {
		r.Must(line("%s", command)...)
	}
	var tags []string
	for row := range strings.Lines(r.Must("snapshot", "ls", "--tree")) {
		if before, _, ok := strings.Cut(row, "workload"); ok {
			tags = append(tags, strings.TrimRight(before, "ab "))
		}
		if strings.Contains(row, "right") {
			equal(t, "right's own space, in "+row, strings.HasPrefix(strings.Fields(row)[7], "8"), true)
		}
	}
	equal(t, "the drawing", strings.Join(tags, "\n"), "base\n├─ left\n│  └─ leaf\n└─ right")
}

func TestABootClaimsFromAPool(t *testing.T) {
	r := workload(t)
	equal(t, "the pool's name", r.Must(line("pool create p %s --warm 2 --max 3", idleGuest)...), "p")
	contains(t, "pool ls", r.Must("pool", "ls"), " 2/2 0/3 ")
	wantExit(t, r.Try(line("pool create p %s --warm 1", idleGuest)...), 1, "exists")

	contains(t, "the notice", r.Try(line("boot %s --name claimed", idleGuest)...).Stderr, "from the pool p")
	equal(t, "the hits", harness.MustJSON[[]api.Pool](r, "pool", "ls")[0].Hits, 1)
	r.Must("pool", "rm", "p")
	equal(t, "the pools", r.Must("pool", "ls", "--json"), "[]")
	r.Must("exec", "claimed", "--", "verify")
}
