package vmtable

import (
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

func TestARemovalLeavesANewVMTheNameThatItHasJustTaken(t *testing.T) {
	dir, table, named := record.NewDir(t.TempDir(), nil), New[*record.File](2), spec.Spec{Name: "a"}
	defer dir.Close()
	old := dir.NewFile(record.Record{ID: "1", Spec: named, State: api.StateStopped})
	table.Add(old)
	if _, _, err := old.Remove(); err != nil {
		t.Fatal(err)
	}
	if _, err := table.Reserve([]*launcher.Slot{{ID: "2", Spec: named}}); err != nil {
		t.Fatal(err)
	}
	table.Remove("1", "a")
	table.Add(dir.NewFile(record.Record{ID: "2", Spec: named, State: api.StateRunning}))
	if found := table.Match("a"); len(found) != 1 {
		t.Errorf("%d VMs have the name", len(found))
	}
}
