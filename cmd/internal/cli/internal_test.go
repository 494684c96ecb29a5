package cli

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestACommandLineEscapesOnlyWhatCannotBeShown(t *testing.T) {
	got := commandLine([]string{"echo", "", "a b", "\"\\\n\x1b\u202e", "10\u00a0GB", "a 👩\u200d💻"})
	if want := `echo "" "a b" "\"\\\n\x1b\u202e" ` + "10\u00a0GB \"a 👩\u200d💻\""; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheLineageShowsEverySnapshotOnce(t *testing.T) {
	var all []api.Snapshot
	for i, pair := range strings.Fields(":base base:z base:a z:leaf gone:orphan x:y y:x") {
		parent, tag, _ := strings.Cut(pair, ":")
		all = append([]api.Snapshot{{Tag: tag, ParentTag: parent, CreatedAtUnix: int64(i)}}, all...)
	}
	got := "\n"
	for _, treeRow := range lineage(all) {
		got += treeRow.lines + treeRow.Tag + "\n"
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

func TestALongChainIsDrawnNoWiderThanAShortOne(t *testing.T) {
	var all []api.Snapshot
	for i := range 1000 {
		all = append(all, api.Snapshot{Tag: fmt.Sprint(i), ParentTag: fmt.Sprint(i - 1)})
	}
	rows := lineage(all)
	for depth, want := range map[int]string{8: "                     └─ ", 9: "                      9 └─ ", 999: "                    999 └─ "} {
		if rows[depth].lines != want {
			t.Errorf("depth %d: got %q", depth, rows[depth].lines)
		}
	}
}

func TestBuildNamesItsCommit(t *testing.T) {
	checkout := []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}, {Key: "vcs.modified", Value: "true"}}
	for _, c := range []struct {
		settings []debug.BuildSetting
		want     build
	}{
		{checkout, build{Version: "v1.2.0+dirty", Commit: "abc", Modified: true}},
		{nil, build{Version: "v0.0.0-20260102030405-0123456789ab", Commit: "0123456789ab"}},
		{nil, build{Version: "v1.2.0"}},
	} {
		if got := buildOf(c.want.Version, &debug.BuildInfo{Settings: c.settings}); got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestTheBuiltInImagesAreThoseOfPackageGuest(t *testing.T) {
	if want := guest.ImageNames(); !slices.Equal(builtInImages, want) {
		t.Errorf("got %v, want %v", builtInImages, want)
	}
}

func TestCodeFromStandardInputIsUnder1MiB(t *testing.T) {
	capped.Guard(t)
	for extra, fits := range []bool{true, false} {
		a := &App{Stdin: strings.NewReader(strings.Repeat("x", api.MaxRequestBytes-1+extra))}
		if _, err := a.code(t.Context(), "-"); (err == nil) != fits {
			t.Errorf("%d bytes over: %v", extra, err)
		}
	}
}
