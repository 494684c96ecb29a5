// Package records has Linux guests append and sync numbered records while a test kills what they
// run on, and then checks that their disks have each record that was acknowledged.
package records

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// roundTimeout ends a round that hangs.
const roundTimeout = 30 * time.Minute

// install takes e2fsck from a repair guest's initramfs.
const install = `mkdir -p /fsck/dev /files; cd /fsck; cpio -id 'sbin/*' 'lib*' 'usr/*' 2>/dev/null; : >/records; sync`

// write keeps each record in two ways, and prints its number once both are synced. The scratch
// files, which it never syncs, have blocks allocated and discarded all the time.
const write = `n=$0; echo $$ >/dev/shm/writer
while :; do
	n=$((n + 1))
	head -c 9000 /dev/urandom >/scratch.$((n % 3))
	echo $n >>/records
	echo $n >/files/$n
	sync /records /files/$n /files
	echo $n
done`

// check first ends a writer that has outlived its daemon. It leaves only the acknowledged records.
const check = `if [ -e /dev/shm/writer ]; then
	writer=$(cat /dev/shm/writer); rm /dev/shm/writer
	while kill -9 $writer 2>/dev/null; do usleep 10000; done
fi
seq $1 >/dev/shm/want
head -n $1 /records | cmp - /dev/shm/want
cd /files; test "$(cat $(seq $0 $1))" = "$(seq $0 $1)"
test -d /proc/fs/jbd2/vda-8
rm -f /fsck/dev/*; cp -a /dev/vda /dev/null /fsck/dev
fsfreeze --freeze /
chroot /fsck /sbin/e2fsck -fn /dev/vda >/dev/shm/fsck 2>&1 || echo '? no' >>/dev/shm/fsck
fsfreeze --unfreeze /
if grep -q '? no' /dev/shm/fsck; then cat /dev/shm/fsck; exit 1; fi
rm -f /files/*; truncate -s $(wc -c </dev/shm/want) /records`

// A Fleet is the VMs of one test, each of which has the busybox image.
type Fleet struct {
	// VMs holds their ids.
	VMs []string

	t      testing.TB
	api    *client.Client
	random *rand.Rand
	acked  []int // for each VM, its last record that was acknowledged
}

// New prepares a VM, and branches it without a tag until there are n. initramfs is the file
// from guest.RepairInitramfs.
func New(t testing.TB, c *client.Client, random *rand.Rand, initramfs, vm string, n int) *Fleet {
	t.Helper()
	f := &Fleet{VMs: []string{vm}, t: t, api: c, random: random, acked: make([]int, n)}
	tools, err := os.Open(initramfs)
	f.must(err)
	defer tools.Close()
	f.must(f.sh(t.Context(), vm, client.Command{Args: []string{install}, Stdin: tools}))
	if n > 1 {
		b, err := c.Branch(t.Context(), vm, api.BranchRequest{N: n - 1})
		f.must(err)
		f.VMs = append(f.VMs, b.Children...)
	}
	return f
}

func (f *Fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *Fleet) sh(ctx context.Context, vm string, cmd client.Command) error {
	var out, stderr strings.Builder
	cmd.Args, cmd.Stderr = append([]string{"sh", "-ec"}, cmd.Args...), &stderr
	if cmd.Stdout == nil {
		cmd.Stdout = &out
	}
	exit, err := f.api.Exec(ctx, vm, cmd)
	if err == nil && exit.ExitCode != 0 {
		err = fmt.Errorf("a script in VM %s exited with %d: %s%s", vm, exit.ExitCode, &out, &stderr)
	}
	return err
}

// Records returns how many have been acknowledged and checked.
func (f *Fleet) Records() (total int) {
	for _, n := range f.acked {
		total += n
	}
	return total
}

// Round calls kill while every guest is writing. That must break each command's connection, and
// leave a daemon running. Round then starts the VMs and checks their disks.
func (f *Fleet) Round(kill func()) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), roundTimeout)
	defer cancel()
	var writers sync.WaitGroup
	before, busy := slices.Clone(f.acked), make(chan error, len(f.VMs))
	for i := range f.VMs {
		enough := before[i] + 1 + f.random.IntN(6)
		writers.Go(func() { f.write(ctx, i, enough, busy) })
	}
	for range f.VMs {
		if err := <-busy; err != nil {
			cancel()
			writers.Wait()
			f.t.Fatal(err)
		}
	}
	// Else the kill would always come just after an acknowledgement.
	time.Sleep(time.Duration(f.random.IntN(200)) * time.Millisecond)
	kill()
	writers.Wait()

	var group errgroup.Group
	group.SetLimit(2)
	for i, vm := range f.VMs {
		group.Go(func() error {
			_, err := f.api.Start(ctx, vm, api.StartRequest{})
			if err == nil {
				err = f.sh(ctx, vm, client.Command{Args: []string{check, strconv.Itoa(before[i] + 1), strconv.Itoa(f.acked[i])}})
			}
			if err != nil {
				return fmt.Errorf("after %d records: %w", f.acked[i], err)
			}
			return nil
		})
	}
	f.must(group.Wait())
	f.t.Logf("%d records are on the disks", f.Records())
}

// write returns when the writer's connection has broken. It sends nil to busy at the record enough,
// or else why the writer ended.
func (f *Fleet) write(ctx context.Context, i, enough int, busy chan<- error) {
	output, w := io.Pipe()
	cmd := client.Command{Args: []string{write, strconv.Itoa(f.acked[i])}, Stdout: w}
	go func() { w.CloseWithError(errors.Join(errors.New("the writer ended"), f.sh(ctx, f.VMs[i], cmd))) }()
	for lines := bufio.NewReader(output); ; {
		if _, err := lines.ReadString('\n'); err != nil {
			if f.acked[i] < enough {
				busy <- err
			}
			return
		}
		if f.acked[i]++; f.acked[i] == enough {
			busy <- nil
		}
	}
}
