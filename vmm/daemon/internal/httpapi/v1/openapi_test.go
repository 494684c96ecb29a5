package v1

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func properties(s *openapi3.Schema) []string {
	names := slices.Collect(maps.Keys(s.Properties))
	for _, part := range s.AllOf {
		names = append(names, properties(part.Value)...)
	}
	slices.Sort(names)
	return names
}

func jsonFields(t reflect.Type) (names []string) {
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func loadDocument(t *testing.T) *openapi3.T {
	t.Helper()
	served, err := openAPIJSON()
	must(t, err)
	document, err := openapi3.NewLoader().LoadFromData(served)
	must(t, err)
	must(t, document.Validate(t.Context()))
	return document
}

// Validating responses cannot show a field that the document lacks, or an optional one that nothing reads.
func TestEachSchemaHasExactlyTheFieldsOfItsType(t *testing.T) {
	schemas := loadDocument(t).Components.Schemas
	for _, value := range []any{
		api.Branch{}, api.BranchRequest{}, api.Build{}, api.CompactRequest{}, api.CreateRequest{}, api.Damage{},
		api.Protection{}, api.Diff{}, api.DirEntry{}, api.Error{}, api.EvalRequest{}, api.Evaluation{}, api.Event{}, api.ExecControl{},
		api.ExecEnd{}, api.Exit{}, api.ExecOutput{}, api.ExecRequest{}, api.Health{}, api.HistoryEntry{}, api.Image{}, api.Job{},
		api.JobRequest{}, api.Phase{}, api.Pong{}, api.Pool{}, api.PoolRequest{}, api.Progress{}, api.Range{},
		api.Rollback{}, api.RollbackRequest{}, api.Sandbox{}, api.Shutdown{}, api.ShutdownRequest{}, api.Snapshot{},
		api.SnapshotDetail{}, api.SnapshotRequest{}, api.Status{}, api.SuspendRequest{}, api.Suspension{},
		api.Parcel{}, api.Part{}, api.PartsRequest{}, api.Traits{},
		api.Verification{}, api.VerifyRequest{}, api.WindowSize{}, api.Workspace{}, api.WorkspaceRequest{},
		api.Change{}, api.AccessRequest{}, api.Pull{}, api.PullRequest{}, api.ArrivalRequest{}, api.Arrival{}, api.MigrateRequest{}, api.Migration{},
		api.StartRequest{}, api.StopRequest{}, api.RestartRequest{}, api.Folder{},
		api.Egress{}, api.Port{}, api.UpdateRequest{}, api.RenameRequest{}, api.RateLimit{}, api.Secret{}, api.StoredSecret{}, api.SecretRequest{},
		api.Stats{}, api.DiskUsage{}, api.KindUsage{}, api.PruneRequest{}, api.RemoveRequest{}, api.LeaseRequest{}, api.Removal{}, api.Item{},
	} {
		kind := reflect.TypeOf(value)
		schema, ok := schemas[kind.Name()]
		if !ok {
			t.Fatalf("openapi.yaml has no schema %s", kind.Name())
		}
		if got, want := properties(schema.Value), jsonFields(kind); !slices.Equal(got, want) {
			t.Errorf("%s has in openapi.yaml\n%v\nand in package api\n%v", kind.Name(), got, want)
		}
		delete(schemas, kind.Name())
	}
	for name := range schemas {
		t.Errorf("the schema %s is held to no type", name)
	}
}

func TestTheDocumentListsEachErrorCode(t *testing.T) {
	source, err := os.ReadFile("../../../../api/error.go")
	must(t, err)
	codes := func(pattern, text string) (all []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, match[1]+" "+match[2])
		}
		return all
	}
	got := codes("`(\\w+)` \\((\\d+)", loadDocument(t).Components.Schemas["Error"].Value.Properties["code"].Value.Description)
	if want := codes(`= "(\w+)" +// (\d+)`, string(source)); len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("openapi.yaml has\n%q\nand package api\n%q", got, want)
	}
}
