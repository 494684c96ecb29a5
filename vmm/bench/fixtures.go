package bench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

var (
	storeFixtures = []fixture{{inMiB, [2]int{23, 2}, snapshotFeatures}, {inVMs, [2]int{13, 2}, fleetFeatures}}
	guestFixtures = []fixture{{inMiB, [2]int{13, 1}, streamFeatures}, {inFiles, [2]int{730, 73}, treeFeatures}}
)

// only drops a call's result.
func only[T any](_ T, err error) error { return err }

// writeFloor leaves that many random bytes in the file "large".
func (f *featureRun) writeFloor(size int) (data []byte) {
	data = make([]byte, size)
	_, _ = rand.Read(data) // documented never to fail
	f.time(floorName, floorName, func() error {
		file, err := os.Create(f.path("large"))
		if err != nil {
			return err
		}
		return errors.Join(only(file.Write(data)), file.Sync(), file.Close())
	})
	return data
}

func snapshotFeatures(ctx context.Context, f *featureRun, n int) {
	c, written := f.s.client, memoryRange{bytes: int64(n) * mib}
	f.writeFloor(n * mib)
	v := testVM{s: f.s}
	f.do(func() (err error) {
		v.id, err = f.s.source(ctx, Subject{}.guest(waiting, memoryFor(written.bytes)))
		return err
	})
	write := func() { f.do(func() error { return cmp.Or(v.write(ctx, written), warmHost(3*written.bytes)) }) }
	write()
	f.cli(ctx, "snapshot create", "snapshot create", v.id, "a")
	for _, mode := range []vmm.Mode{vmm.Live, vmm.Diff, vmm.Full} {
		write()
		f.time("snapshot create --mode "+string(mode), viaClient, func() error {
			return only(c.Branch(ctx, v.id, api.BranchRequest{Tag: "b", Replace: true, Mode: string(mode)}))
		})
	}
	f.cli(ctx, "snapshot create --verify", "snapshot create --verify", v.id, "c")
	f.cli(ctx, "rollback", "rollback", v.id, "a")
	f.time("rollback", viaClient, func() error { return only(c.Rollback(ctx, v.id, "b")) })
	write()
	f.cli(ctx, "suspend", "suspend", v.id)
	f.cli(ctx, "start", "start", v.id)
	f.cli(ctx, "snapshot verify", "snapshot verify a")
	f.time("snapshot verify", viaClient, func() error { return only(c.Verify(ctx, "b")) })
	f.cli(ctx, "snapshot diff", "snapshot diff a b")
	f.time("snapshot diff", viaClient, func() error { return only(c.Diff(ctx, "a", "b")) })
	f.time("snapshot compact", viaClient, func() error { return only(c.Compact(ctx, "c", "d")) })
	f.cli(ctx, "snapshot export", "snapshot export a", f.path("a"))
	f.time("snapshot export", viaClient, func() error { return only(travel.ExportFile(ctx, c, "b", f.path("b"))) })
	f.do(func() error { return v.remove(ctx) })
	f.cli(ctx, "snapshot rm", "snapshot rm a b c d")
	f.cli(ctx, "snapshot import", "snapshot import", f.path("a"))
	f.time("snapshot import", viaClient, func() error {
		file, err := os.Open(f.path("b"))
		if err != nil {
			return err
		}
		defer file.Close()
		return only(travel.Import(ctx, c, file, travel.Arrival{}))
	})
	f.do(func() error { return only(f.s.cli(ctx, "snapshot", "rm", "a", "b")) })
}

func fleetFeatures(ctx context.Context, f *featureRun, n int) {
	c, source := f.s.client, ""
	f.do(func() (err error) {
		source, err = f.s.source(ctx, Subject{}.guest(waiting, vmm.MinMemory))
		return err
	})
	f.cli(ctx, "branch -n", "branch -l fleet=a -n", strconv.Itoa(n), source)
	f.cli(ctx, "ls", "ls")
	f.time("ls", viaClient, func() error { return only(c.Sandboxes(ctx)) })
	f.cli(ctx, "exec -l", "exec -l fleet=a -- sum")
	f.time("stats", viaClient, func() error { return only(c.Stats(ctx)) })
	f.time("metrics", viaClient, func() error { return c.Metrics(ctx, io.Discard) })
	f.cli(ctx, "df", "df")
	f.cli(ctx, "rm -l", "rm -l fleet=a")
	var made api.Branch
	f.time("branch -n", viaClient, func() (err error) { made, err = c.Branch(ctx, source, api.BranchRequest{N: n}); return err })
	f.time("suspend, of each", viaClient, func() (err error) {
		for _, vm := range made.Children {
			err = errors.Join(err, only(c.Suspend(ctx, vm, api.SuspendRequest{})))
		}
		return err
	})
	f.cli(ctx, "start, of each", "start", made.Children...)
	f.cli(ctx, "rm --all", "rm --all")
}

func streamFeatures(ctx context.Context, f *featureRun, n int) {
	c, data := f.s.client, f.writeFloor(n*mib)
	f.cli(ctx, "cp of a file, in", "cp", f.path("large"), f.vm+":/large")
	f.time("cp of a file, in", viaClient, func() error { return c.WriteFile(ctx, f.vm, "/large", bytes.NewReader(data)) })
	f.cli(ctx, "cp of a file, out", "cp", f.vm+":/large", f.path("back"))
	f.time("cp of a file, out", viaClient, func() error { return c.ReadFile(ctx, f.vm, "/large", io.Discard) })
	f.cli(ctx, "exec, output", "exec", f.vm, "--", "cat", "/large")
	f.time("exec, output", viaClient, func() error {
		return only(c.Exec(ctx, f.vm, client.Command{Args: []string{"cat", "/large"}, Stdout: io.Discard}))
	})
	f.time("exec, input", viaClient, func() error {
		return only(c.Exec(ctx, f.vm, client.Command{Args: []string{"dd", "of=/dev/null", "bs=1M"}, Stdin: bytes.NewReader(data)}))
	})
	f.do(func() error {
		return c.WriteFile(ctx, f.vm, "/text", strings.NewReader(hex.Dump(data[:len(data)/4])[:len(data)]))
	})
	for kind, file := range map[string]string{"text": "/text", "random bytes": "/large"} {
		f.time("exec, collected output of "+kind, viaClient, func() error {
			return only(c.Output(ctx, f.vm, api.ExecRequest{Args: []string{"cat", file}, TimeoutSecs: commandTimeoutSecs}))
		})
	}
	f.time("a job's output", viaClient, func() error {
		job, err := c.StartJob(ctx, f.vm, api.JobRequest{Args: []string{"cat", "/large"}})
		if err != nil {
			return err
		}
		return c.JobOutput(ctx, f.vm, job.ID, io.Discard, true)
	})
	f.do(func() error { return only(testVM{f.s, f.vm, true}.do(ctx, "rm", "/large", "/text")) })
}

func treeFeatures(ctx context.Context, f *featureRun, n int) {
	c, p := f.s.client, &project{dir: f.path("tree"), files: n}
	f.time(floorName, floorName, func() error { return p.edit(1) })
	vm := ""
	f.do(func() error {
		made, err := c.Branch(ctx, f.vm, api.BranchRequest{N: 1})
		vm = append(made.Children, "")[0]
		return err
	})
	f.cli(ctx, "cp of a tree, in", "cp", p.dir, vm+":/tree")
	f.cli(ctx, "diff", "diff", vm)
	f.time("diff", viaClient, func() error { return only(c.DiffFiles(ctx, api.FileDiffRequest{New: vm})) })
	f.cli(ctx, "diff --patch", "diff --patch", vm)
	f.cli(ctx, "cp of a tree, out", "cp", vm+":/tree", f.path("back"))
	f.cli(ctx, "cp --sync, in", "cp --sync", p.dir, vm+":/synced")
	f.cli(ctx, "cp --sync, with no change", "cp --sync", p.dir, vm+":/synced")
	f.cli(ctx, "cp --sync, out", "cp --sync", vm+":/synced", f.path("synced"))
	f.do(func() error {
		return only(testVM{f.s, vm, true}.do(ctx, "sh", "-c", fmt.Sprintf("mkdir /flat && cd /flat && seq %d | xargs touch", n)))
	})
	f.time("a directory's list", viaClient, func() error { return only(c.ListDir(ctx, vm, "/flat")) })
	f.do(func() error { return c.Remove(ctx, vm) })
}
