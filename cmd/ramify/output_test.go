package main

import (
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon"
)

func TestEachChildsResultIsReported(t *testing.T) {
	fakeDaemon(t, map[string]string{"POST /v1/sandboxes": `[{"state":"failed","reason":"it hung"},
		{"id":"7","name":"b","origin":"pool","pool":"p","total_us":400,"phases":[{"name":"claim","us":100},{"name":"check","us":300}]}]`})
	code, stdout, stderr := ramify(t, "resume t -n 2 --partial --timings")
	want := `ramify: VM 1 of 2 failed: it hung
ramify: b answered after 0 µs, from the pool p
ramify: b took 400 µs
  claim     100 µs   25%
  check     300 µs   75%
`
	if code != 1 || stdout != "7\n" || stderr != want {
		t.Errorf("got %d, %q and\n%s", code, stdout, stderr)
	}
}

func TestTheLineageShowsEverySnapshotOnce(t *testing.T) {
	var all []api.Snapshot
	for i, pair := range strings.Fields(":base base:z base:a z:leaf gone:orphan x:y y:x") {
		parent, tag, _ := strings.Cut(pair, ":")
		all = append([]api.Snapshot{{Tag: tag, ParentTag: parent, CreatedAtUnix: int64(i)}}, all...)
	}
	got := "\n"
	for _, twig := range lineage(all) {
		got += twig.lines + twig.Tag + "\n"
	}
	want := `
base
├─ z
│  └─ leaf
└─ a
orphan
y
└─ x
`
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestServeHasAFlagForEachSetting(t *testing.T) {
	_, help, _ := ramify(t, "serve --help")
	for _, s := range daemon.Settings() {
		if !strings.Contains(help, "--"+s.Name+" "+s.Kind) {
			t.Errorf("--%s is missing:\n%s", s.Name, help)
		}
	}
}
