package sandbox

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// These tests cover the client's calls that no command makes.

func TestTheClientDescribesTheDaemon(t *testing.T) {
	r, ctx := workload(t), harness.Context(t)
	r.Must(line("pool create p %s --warm 1", idleGuest)...)
	c := r.Client()
	defer c.Close()

	build, err := c.Version(ctx)
	check(t, err)
	equal(t, "the API", build.API, api.Version)
	pool, err := c.Pool(ctx, "p")
	check(t, err)
	equal(t, "the ready VMs", pool.Ready, 1)
	var metrics, document strings.Builder
	check(t, errors.Join(c.Metrics(ctx, &metrics), c.OpenAPI(ctx, &document)))
	contains(t, "the metrics", metrics.String(), "ramify_")
	contains(t, "the document", document.String(), "/v1/pools")

	_, err = c.MakeSnapshot(ctx, api.SnapshotRequest{Tag: "t", Kernel: r.Root + "/kernel", Rootfs: r.Root + "/rootfs"})
	if err == nil || !strings.Contains(err.Error(), "allow-path") {
		t.Errorf("a snapshot of files that are not allowed gave %v", err)
	}
}

func TestTheClientKeepsAWorkspace(t *testing.T) {
	r, ctx := workload(t), harness.Context(t)
	r.Must("suspend", r.Must(line("boot %s", idleGuest)...), "--tag", "base")
	c := r.Client()
	defer c.Close()
	status := func(w api.Workspace, err error) string {
		t.Helper()
		check(t, err)
		return w.Status
	}

	equal(t, "the new one", status(c.CreateWorkspace(ctx, api.WorkspaceRequest{Name: "w", SnapshotTag: "base"})), api.WorkspaceRunning)
	equal(t, "the suspended one", status(c.SuspendWorkspace(ctx, "w")), api.WorkspaceSuspended)
	equal(t, "the resumed one", status(c.ResumeWorkspace(ctx, "w")), api.WorkspaceRunning)
	equal(t, "its description", status(c.Workspace(ctx, "w")), api.WorkspaceRunning)
	live, err := c.History(ctx, client.HistoryFilter{Kind: api.KindSandbox, LiveOnly: true})
	check(t, err)
	equal(t, "the live sandboxes", len(live), 1)
	check(t, c.RemoveWorkspace(ctx, "w"))
	left, err := c.Workspaces(ctx)
	check(t, err)
	equal(t, "the workspaces left", len(left), 0)
}

func TestTheClientReadsDirectories(t *testing.T) {
	r, ctx := linux(t), harness.Context(t)
	r.Sh(linuxVM, "mkdir /listed; echo four >/listed/file")
	c := r.Client()
	defer c.Close()

	entries, err := c.ListDir(ctx, linuxVM, "/listed")
	if err != nil || len(entries) != 1 || entries[0].Name != "file" || entries[0].Size != 5 {
		t.Errorf("the directory holds %+v, %v", entries, err)
	}
	var archive bytes.Buffer
	check(t, c.ReadArchive(ctx, linuxVM, "/listed/file", &archive))
	header, err := tar.NewReader(&archive).Next()
	check(t, err)
	equal(t, "the archive's file", header.Name, "file")
}
