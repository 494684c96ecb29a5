package cli

import (
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// dropCaches makes the next read of a file come from the disk.
const dropCaches = "sync; echo 3 >/proc/sys/vm/drop_caches; "

func TestChildrenInheritEverythingAndShareNothing(t *testing.T) {
	for name, cpus := range map[string]string{"OneCPU": "1", "TwoCPUs": "2"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := shared.For(t)
			a, tag := boot(r, "--name", name, "--cpus", cpus).Name, tagFor(r, "t1")
			size, count := harness.Scaled("20000000", "1000000"), harness.Scaled(3, 2)
			r.Must("exec", a, "--", "sh", "-c", "head -c "+size+" /dev/urandom >/dev/shm/m; cp /dev/shm/m /d; sleep 9999 >/dev/null 2>&1 &")
			children := start(r, "branch", a, "-n", strconv.Itoa(count), "--tag", tag)
			equal(t, "the number of children", len(children), count)

			const survey = "crc32 /dev/shm/m /d; stat -c %s /dev/shm/m /d; pidof sleep; nproc"
			original := r.Sh(a, survey)
			facts := strings.Fields(original)
			if len(facts) != 8 || facts[0] != facts[2] || facts[4] != size || facts[7] != cpus {
				t.Fatalf("the source is not as it was set up:\n%s", original)
			}
			for _, child := range children {
				equal(t, "child "+child, r.Sh(child, survey), original)
			}

			// Each writes into the pages that all share, and makes a file of its own.
			family := append(children, a)
			for _, vm := range family {
				r.Sh(vm, "for f in /dev/shm/m /d; do hostname | dd of=$f bs=4k seek=100 conv=notrunc,sync; done; touch /own-$(hostname); sync")
			}
			for _, vm := range family {
				got := r.Sh(vm, dropCaches+`for f in /dev/shm/m /d; do dd if=$f bs=4k skip=100 count=1 | tr -d '\0'; done; ls /own-*`)
				equal(t, "what "+vm+" reads back", got, fmt.Sprintf("%s\n%[1]s\n/own-%[1]s", vm))
			}

			resumed := start(r, "resume", tag)[0]
			equal(t, "the resumed VM", r.Sh(resumed, dropCaches+survey+"; find / -maxdepth 1 -name 'own-*'"), original)
		})
	}
}

func TestFileLargerThanMemorySurvivesABranch(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	vm := boot(r)

	// Each piece begins with its number, so no two lie alike in their blocks.
	const pieceSize, pieces = 4 << 20, 33
	piece := make([]byte, pieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(piece) // it never fails
	if pieceSize*pieces <= vm.MemoryBytes {
		t.Fatalf("the file would fit into %d bytes of memory", vm.MemoryBytes)
	}
	script := fmt.Sprintf("cat >/piece; for i in $(seq %d); do echo $i; cat /piece; done >/big", pieces)
	if res := r.Feed(bytes.NewReader(piece), "exec", "-i", vm.ID, "--", "sh", "-ec", script); res.Code != 0 {
		t.Fatal(res)
	}
	sum := md5.New()
	for i := range pieces {
		fmt.Fprintf(sum, "%d\n%s", i+1, piece)
	}

	child := start(r, "branch", vm.ID)[0]
	r.Must("rm", vm.ID)
	equal(t, "the file's checksum", r.Sh(child, "md5sum /big"), fmt.Sprintf("%x  /big", sum.Sum(nil)))
}

func TestStreamGoesOnThroughABranch(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	vm := boot(r)
	ctx := harness.Context(t)

	cat := r.Command(ctx, "exec", "-i", vm.ID, "--", "cat")
	stdin, inErr := cat.StdinPipe()
	stdout, outErr := cat.StdoutPipe()
	if err := errors.Join(inErr, outErr, cat.Start()); err != nil {
		t.Fatal(err)
	}

	// The stream flows from before the branch until a megabyte after it.
	var sent, received bytes.Buffer
	flowing, branched := make(chan struct{}), make(chan struct{})
	var group errgroup.Group
	group.Go(func() error {
		defer stdin.Close()
		noise := io.TeeReader(rand.NewChaCha8([32]byte{}), &sent)
		for {
			select {
			case <-branched:
				_, err := io.CopyN(stdin, noise, 1<<20)
				return err
			default:
				if _, err := io.CopyN(stdin, noise, 10_000); err != nil {
					return err
				}
			}
		}
	})
	group.Go(func() error {
		_, first := io.CopyN(&received, stdout, 1<<18)
		close(flowing)
		_, rest := io.Copy(&received, stdout)
		return errors.Join(first, rest)
	})
	<-flowing
	child, err := r.Output(ctx, "branch", vm.ID)
	close(branched)
	removeLater(r, child)
	if err := errors.Join(err, group.Wait(), cat.Wait()); err != nil {
		t.Fatal(err)
	}

	if !bytes.Equal(received.Bytes(), sent.Bytes()) {
		t.Errorf("the %d bytes that came back differ from the %d that were sent", received.Len(), sent.Len())
	}
	equal(t, "the child's response", r.Sh(child, "echo alive"), "alive")
}

func TestChildBranchesAgainAndOutlivesItsSource(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	vm := boot(r).ID
	for generation := range 2 {
		r.Sh(vm, fmt.Sprintf("echo %d | tee -a /dev/shm/line >>/line; sync", generation))
		child := start(r, "branch", vm, "--verify")[0]
		r.Must("rm", vm)
		vm = child
	}
	equal(t, "the grandchild's files", r.Sh(vm, dropCaches+"echo $(cat /dev/shm/line /line)"), "0 1 0 1")
}

func TestSiblingsHaveTheirOwnIdentityAndTheRightTime(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	source := boot(r).ID
	r.Sh(source, "date -s 2001-01-01")
	children := start(r, "branch", source, "-n", "2")

	seen := map[string]string{}
	for _, vm := range append(children, source) {
		facts := strings.Fields(r.Sh(vm, "head -c 16 /dev/urandom | xxd -p; cat /etc/machine-id /etc/hostname; hostname"))
		if len(facts) != 4 || len(facts[0]) != 32 || len(facts[1]) != 32 || facts[2] != vm || facts[3] != vm {
			t.Fatalf("%s has the random bytes, machine id and hostnames %q", vm, facts)
		}
		for _, fact := range facts[:2] {
			if other, ok := seen[fact]; ok {
				t.Errorf("%s and %s both have %s", vm, other, fact)
			}
			seen[fact] = vm
		}
	}
	for _, child := range children {
		checkClock(r, child)
	}
}

// checkClock requires the guest's wall clock to read a time during the request.
func checkClock(r harness.CLI, vm string) {
	r.T.Helper()
	const slack = 2
	before := time.Now().Unix()
	got, err := strconv.ParseInt(r.Must("exec", vm, "--", "date", "+%s"), 10, 64)
	if after := time.Now().Unix(); err != nil || got < before-slack || got > after+slack {
		r.T.Errorf("the clock of %s reads %d (%v), want %d to %d", vm, got, err, before, after)
	}
}

func TestWorkloadSurvivesTenBranchesInEachMode(t *testing.T) {
	home := harness.New(t, harness.Workload)
	for _, mode := range []string{"live", "diff", "full"} {
		t.Run(mode, func(t *testing.T) {
			r, churned := home.For(t), harness.Scaled(64, 2)
			start(r, "boot", "--workload", fmt.Sprint("churn:", churned), "--mem", harness.Scaled("4G", "64M"), "--name", "w")
			intact := fmt.Sprintf("ok: %d pages", churned*256)
			for range harness.Scaled(10, 2) {
				b := harness.MustJSON[api.Branch](r, "branch", "w", "--mode", mode)
				equal(t, "the mode", b.Mode, mode)
				equal(t, "the child's verdict", r.Must("exec", b.Children[0], "--", "verify"), intact)
				equal(t, "the source's verdict", r.Must("exec", "w", "--", "verify"), intact)
				r.Must("rm", b.Children[0])
			}
		})
	}
}
