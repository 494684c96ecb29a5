//go:build soak

package soak

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// deviceLoad keeps the entropy device, the disk and the console busy. /sealed
// always holds 64 KiB followed by their checksum. It first ends the load that the
// VM inherited, or each generation would have one more.
const deviceLoad = `[ ! -e /dev/shm/load ] || kill $(cat /dev/shm/load) 2>/dev/null || true
echo $$ > /dev/shm/load
while :; do
	{ head -c 1024 /dev/hwrng; head -c 64512 /dev/urandom; } > /draft.$0
	sum=$(md5sum < /draft.$0)
	echo "$sum" >> /draft.$0
	sync /draft.$0
	mv /draft.$0 /sealed
	echo sealed > /dev/console
	echo
done`

// checkSeal reads /sealed from the disk, not from the guest's cache. It opens
// the file once, since the load goes on replacing it.
const checkSeal = `dd if=/sealed of=/dev/shm/copy bs=128k iflag=direct status=none
test "$(head -c 65536 /dev/shm/copy | md5sum)" = "$(tail -c +65537 /dev/shm/copy)"`

func (r *run) bootLinux() string {
	r.Helper()
	return r.create(api.CreateRequest{MemoryBytes: new(128 * mib), DiskBytes: new(64 * mib), Cold: true})[0].ID
}

// load puts all of a VM's devices to work, and returns when each has done some.
// stop fails the test if the work ended early, or if vsock garbled a byte.
func (r *run) load(vm string) (stop func()) {
	r.Helper()
	ctx, cancel := context.WithCancel(r.Context())
	group, ctx := errgroup.WithContext(ctx)
	r.Cleanup(func() { _ = group.Wait() }) // stop reports its error
	keep := func(cmd client.Command) *bufio.Reader {
		output, w := io.Pipe()
		context.AfterFunc(ctx, func() { output.CloseWithError(context.Canceled) })
		var stderr bytes.Buffer
		cmd.Stdout, cmd.Stderr = w, &stderr
		group.Go(func() error {
			exit, err := r.api.Exec(ctx, vm, cmd)
			if ctx.Err() != nil {
				return nil
			}
			return errors.Join(fmt.Errorf("%q ended with %d: %s", cmd.Args, exit.ExitCode, &stderr), err)
		})
		return bufio.NewReader(output)
	}
	rounds := keep(client.Command{Args: []string{"sh", "-ec", deviceLoad, vm}})
	input, feed := io.Pipe()
	context.AfterFunc(ctx, func() { _ = feed.Close() }) // it cannot fail
	echoes := keep(client.Command{Args: []string{"cat"}, Stdin: input})

	source := rand.NewChaCha8([32]byte{})
	sent, got := make([]byte, 4096), make([]byte, 4096)
	// One echo for each round would leave vsock idle, and a flood would starve the rest.
	work := func() error {
		for range 8 {
			_, _ = source.Read(sent) // it cannot fail
			_, writeErr := feed.Write(sent)
			if _, err := io.ReadFull(echoes, got); err != nil || writeErr != nil {
				return errors.Join(err, writeErr)
			}
			if !bytes.Equal(sent, got) {
				return errGarbled
			}
		}
		_, err := rounds.ReadByte()
		return err
	}
	stop = func() {
		r.Helper()
		cancel()
		r.must(group.Wait())
	}
	if err := work(); err != nil {
		stop()
		r.Fatal(err)
	}
	group.Go(func() error {
		for {
			if err := work(); errors.Is(err, errGarbled) {
				return err
			} else if err != nil {
				return nil // the command that ended says why
			}
		}
	})
	return stop
}

var errGarbled = errors.New("vsock gave back other bytes than were sent")

func TestSoakLinuxBranches(t *testing.T) {
	const perGeneration = 10
	r := start(t, harness.Linux)
	branches := Count(t, 200)
	var pages, blocks, generations int
	source := r.bootLinux()
	stop := r.load(source)
	for i := range branches {
		b := r.branch(source, api.BranchRequest{N: 1, Mode: r.mode(15), Verify: true})
		pages, blocks = pages+b.DirtyPages, blocks+b.DirtyBlocks
		child := b.Children[0]
		r.exec(child, "sh", "-ec", checkSeal)
		if i%perGeneration != perGeneration/2 {
			r.remove(child)
			continue
		}
		stop()
		r.remove(source)
		source, stop, generations = child, r.load(child), generations+1
	}
	stop()
	if blocks == 0 {
		t.Error("the load never reached the disk")
	}
	r.figures("%d branches of Linux with --verify, under disk, vsock, entropy and console load, over %d generations, %d dirty pages and %d dirty blocks: no wrong byte",
		branches, generations, pages, blocks)
}

func TestSoakLinuxResumes(t *testing.T) {
	const perTag = 10
	r := start(t, harness.Linux)
	resumes := Count(t, 400)
	source, tags := r.bootLinux(), 0
	for done := 0; done < resumes; tags++ {
		stop := r.load(source)
		r.branch(source, api.BranchRequest{Tag: "busy", Mode: r.mode(15)})
		stop()
		for i := 0; i < perTag && done < resumes; i, done = i+1, done+1 {
			vm := r.resume("busy")
			if name := r.exec(vm.ID, "hostname"); name != vm.Name {
				t.Fatalf("resume %d is named %s, and calls itself %s", done, vm.Name, name)
			}
			if i > 0 {
				r.remove(vm.ID)
				continue
			}
			r.exec(vm.ID, "sh", "-ec", checkSeal)
			r.remove(source)
			source = vm.ID
		}
		r.untag("busy")
	}
	r.figures("%d resumes of Linux from %d snapshots taken under load: none dead", resumes, tags)
}
