package housekeeping

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
)

func named(kind, name string, t thing) thing {
	t.Item = api.Item{Kind: kind, ID: name, Name: name}
	return t
}

func names(things []thing) string {
	var all []string
	for _, t := range things {
		all = append(all, t.Name)
	}
	return strings.Join(all, " ")
}

func TestAPruneTakesOnlyWhatIsAskedForAndNotNeeded(t *testing.T) {
	inv := inventory{pools: []shape{{"pooled", 1, 1}}, things: []thing{
		named(api.KindRunning, "running", thing{shape: shape{"busy", 1, 1}}),
		named(api.KindStopped, "stopped", thing{shape: shape{"of-stopped", 1, 1}}),
		named(api.KindSuspended, "suspended", thing{tag: "holder"}),
		named(api.KindSnapshot, "holder", thing{}),
		named(api.KindSnapshot, "unlisted", thing{holdsVM: true}),
		named(api.KindSnapshot, "plain", thing{shape: shape{image: "of-plain"}}),
		named(api.KindSnapshot, "damaged", thing{needed: true}),
		named(api.KindTemplate, "busy-1", thing{shape: shape{"busy", 1, 1}}),
		named(api.KindTemplate, "busy-2", thing{shape: shape{"busy", 2, 1}}),
		named(api.KindTemplate, "pooled-1", thing{shape: shape{"pooled", 1, 1}}),
	}}
	for image := range strings.FieldsSeq("busy pooled of-stopped of-plain spare") {
		inv.things = append(inv.things, named(api.KindImage, image, thing{}))
	}
	all := api.PruneRequest{Stopped: true, Suspended: true, Snapshots: true, Images: true}
	confirmed, none := all, all
	confirmed.Only, none.Only = []string{"holder", "plain", "of-plain", "of-stopped", "running"}, []string{}
	for want, req := range map[string]api.PruneRequest{
		"busy-2":           {},
		"stopped busy-2":   {Stopped: true},
		"suspended busy-2": {Suspended: true},
		"plain busy-2":     {Snapshots: true},
		"busy-2 spare":     {Images: true},
		"stopped suspended holder unlisted plain busy-2 of-stopped of-plain spare": all,
		"plain of-plain": confirmed,
		"":               none,
	} {
		if going, _ := inv.unused(req); names(going) != want {
			t.Errorf("%+v takes %q, want %q", req, names(going), want)
		}
	}
}

func TestAFileIsFreedByItsLastUser(t *testing.T) {
	inv := inventory{usage: snapshot.Usage{
		Bytes: map[string]int64{"shared": 1, "own": 10, "open": 100, "image": 1000}, Open: map[string]bool{"open": true},
		Tags:   map[string][]string{"a": {"shared", "own", "image"}, "b": {"shared", "open"}},
		Images: map[string][]string{"i": {"image"}},
	}}
	going := []thing{{files: inv.usage.Tags["a"], own: 5}, {files: inv.usage.Tags["b"]}}
	if total := inv.measure(going); total != 16 || going[0].Bytes != 15 || going[1].Bytes != 1 {
		t.Errorf("got %d, %+v", total, going)
	}
}

func TestAnImageStaysWithAVMThatCouldNotBeRemoved(t *testing.T) {
	st, err := store.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	succeed := func(context.Context) error { return nil }
	r, err := (&Service{Store: st}).removeAll(t.Context(), []thing{
		named(api.KindStopped, "vm", thing{shape: shape{image: "used"}, remove: func(context.Context) error { return errors.New("it has started") }}),
		named(api.KindImage, "used", thing{remove: succeed}),
		named(api.KindImage, "spare", thing{remove: succeed}),
	}, 0)
	if err != nil || !slices.Equal(r.Removed, []api.Item{{Kind: api.KindImage, ID: "spare", Name: "spare"}}) || len(r.Failed) != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestOnlyFilesWithoutANameCountForTheBasesOfMigrations(t *testing.T) {
	usage := snapshot.Usage{Bytes: map[string]int64{"own": 1, "tagged": 2, "other": 4}, Tags: map[string][]string{"t": {"tagged"}}}
	if got := unnamedBytes(usage, []string{"own", "tagged", "own", "in RAM"}); got != 1 {
		t.Errorf("got %d bytes", got)
	}
}
