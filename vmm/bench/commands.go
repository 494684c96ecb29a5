package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	bootAndExec, execTrue, branchAndExec = "cold boot to a first command", "exec true", "branch and the child's first command"
	threeChildren                        = "branch into three, and their first commands"
	copyIn, copyOut                      = "cp of a large file", "cp of it from the guest"
	stdinStream, stdoutStream            = "a command's input", "a command's output"
	viaPort                              = "a published port"
	idleCPU                              = "CPU time of an idle guest, each second"

	idleWindow = 3 * time.Second
	guestPort  = 9000
)

// Commands times Linux through the command line, beside microsandbox's if that is on PATH, and cp and a command's
// streams beside a published port. A zero setting is the host's default.
type Commands struct {
	// Amount is the size of each transfer.
	Amount int64
	Rounds int
}

// Check implements [Suite].
func (c *Commands) Check() error { return (&IO{Amount: c.Amount, Rounds: c.Rounds}).Check() }

func (c *Commands) needsLinux() bool { return true }

func (c *Commands) describe() (name, about string) {
	return "commands", fmt.Sprintf("%d rounds of Linux in %s through the command line, with transfers of %s", c.Rounds, size.Format(ioMemory), size.Format(c.Amount))
}

func (c *Commands) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &c.Amount, 512*mib, 16*mib)
	fill(t, &c.Rounds, 7, 5)
	return cmp.Or(t.includeMicrosandbox(), t.includeLinux(ctx, ""))
}

// A commandSet is one VMM's command line. Each list of arguments is followed by the name of a VM.
type commandSet struct {
	vmm string
	commandLine
	boot, branch, remove []string
}

func (c commandSet) each(ctx context.Context, lines ...[]string) error {
	for _, args := range lines {
		if _, err := c.run(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func with(args []string, more ...string) []string { return append(args[:len(args):len(args)], more...) }

func runTrue(vm string) []string { return []string{"exec", vm, "--", "/bin/true"} }

func (c *Commands) measure(ctx context.Context, s *session, r *Report) (err error) {
	defer c.summarize(r)
	file := filepath.Join(s.dir, "large")
	f, err := os.Create(file)
	if err != nil {
		return err
	}
	if _, err := io.CopyN(f, rand.Reader, c.Amount); errors.Join(err, f.Close()) != nil {
		return err
	}
	memory := fmt.Sprint(ioMemory/mib, "M")
	sets := []commandSet{{ours, s.commandLine(), []string{"boot", "--cold", "--mem", memory, "--name"}, []string{"branch", "source", "--name"}, []string{"rm"}}}
	s.progress("booting Linux", 0, 0)
	if err := sets[0].each(ctx, with(sets[0].boot, "source"), runTrue("source")); err != nil {
		return err
	}
	if r.has(msbProgram) {
		msb, err := newMicrosandbox(ctx, testVM{s, "source", true})
		if err != nil {
			return err
		}
		// A branch is refused unless it inherits the source's resources, of which this one has none.
		set := commandSet{
			microsandbox, msb, []string{"create", msbImage, "--quiet", "--pull", "never", "--no-net", "--cpus", "1", "--memory", memory, "--name"},
			[]string{"branch", "source", "--quiet", "--dangerously-inherit-resources", "--name"}, []string{"remove", "--force"},
		}
		s.undo = append(s.undo, func(ctx context.Context) error {
			for _, vm := range []string{"child", "cold", "source"} {
				_ = set.each(ctx, with(set.remove, vm)) // most do not exist
			}
			return nil
		})
		if err := set.each(ctx, with(set.boot, "source"), runTrue("source")); err != nil {
			return err
		}
		sets = append(sets, set)
	}
	var short, long []trial
	for _, set := range sets {
		timedLines := func(series string, after []string, lines ...[]string) trial {
			return trial{series + ", " + set.vmm, func(ctx context.Context) error {
				err := cmp.Or(s.rest(ctx), r.time(series, at("vmm", set.vmm), func() error { return set.each(ctx, lines...) }))
				if after != nil { // also after a failure, which may have left its VM's name taken
					err = cmp.Or(err, set.each(ctx, after))
				}
				if err != nil && set.vmm != ours && ctx.Err() == nil {
					r.Notes = append(r.Notes, fmt.Sprintf("A round of %q failed in %s: %v.", series, set.vmm, err))
					return nil
				}
				return err
			}}
		}
		// What is short is timed more often, since the host's freeing of an earlier trial's VM can double it.
		exec := timedLines(execTrue, nil, runTrue("source"))
		branch := timedLines(branchAndExec, with(set.remove, "child"), with(set.branch, "child"), runTrue("child"))
		short = append(short, exec, exec, exec, branch, branch, branch,
			timedLines(bootAndExec, with(set.remove, "cold"), with(set.boot, "cold"), runTrue("cold")),
			trial{idleCPU, func(ctx context.Context) error { return measureIdle(ctx, s, r, set.vmm) }})
		long = append(long, timedLines(copyIn, []string{"exec", "source", "--", "rm", "/large"}, []string{"cp", file, "source:/large"}))
		if set.vmm == ours {
			short = append(short, timedLines(threeChildren, []string{"rm", "c-1", "c-2", "c-3"}, with(set.branch, "c", "-n", "3"), runTrue("c-1"), runTrue("c-2"), runTrue("c-3")))
		}
	}
	if err := s.rounds(ctx, "running commands", c.Rounds, short...); err != nil {
		return err
	}
	streams, err := c.streams(ctx, s, r, file)
	if err != nil {
		return err
	}
	return s.rounds(ctx, "moving data", c.Rounds, append(long, streams...)...)
}

// measureIdle adds up the threads of the source's processes: our worker, or all that microsandbox's home has.
func measureIdle(ctx context.Context, s *session, r *Report, vmm string) error {
	vm, err := s.client.Sandbox(ctx, "source")
	pattern := strconv.Itoa(vm.PID)
	used := func() (total time.Duration) {
		threads, _ := filepath.Glob("/proc/" + either(vmm == ours, pattern, "[1-9]*") + "/task/*") // the pattern is well formed
		for _, thread := range threads {
			// A thread that has ended, or is another user's, adds nothing.
			env, _ := os.ReadFile(thread + "/environ")
			stat, _ := os.ReadFile(thread + "/schedstat")
			if spent, _, _ := strings.Cut(string(stat), " "); vmm == ours || strings.Contains(string(env), "MSB_HOME="+s.dir) {
				nanoseconds, _ := strconv.ParseInt(spent, 10, 64)
				total += time.Duration(nanoseconds)
			}
		}
		return total
	}
	start, before := time.Now(), used()
	err = cmp.Or(err, letRun(ctx, idleWindow))
	r.addTime(idleCPU, at("vmm", vmm), time.Duration(float64(used()-before)/time.Since(start).Seconds()))
	return err
}

// streams returns trials that move the file through the command line, and likewise through a port.
func (c *Commands) streams(ctx context.Context, s *session, r *Report, file string) (trials []trial, _ error) {
	paths := []struct {
		series, program string
		in              bool
	}{
		{copyIn, "dd of=/large bs=1M", true}, {stdinStream, "dd of=/dev/null bs=1M", true},
		{copyOut, "dd if=/kept bs=1M", false}, {stdoutStream, "dd if=/kept bs=1M", false},
	}
	cli := s.commandLine()
	if _, err := cli.run(ctx, "cp", file, "source:/kept"); err != nil {
		return nil, err
	}
	for i, path := range paths {
		port, args := strconv.Itoa(guestPort+i), strings.Fields(path.program+" status=none")
		_, jobErr := s.client.StartJob(ctx, "source", api.JobRequest{Args: with([]string{"nc", "-ll", "-p", port, "-e"}, args...)})
		_, updateErr := cli.run(ctx, "update", "source", "-p", port)
		address, err := cli.run(ctx, "port", "source", port)
		if err := cmp.Or(jobErr, updateErr, err); err != nil {
			return nil, err
		}
		move := func(vmm string, through func(ctx context.Context, in io.Reader, out io.Writer) error) trial {
			return trial{path.series + ", " + vmm, func(ctx context.Context) error {
				from, err := os.Open(either(path.in, file, os.DevNull))
				if err != nil {
					return err
				}
				defer from.Close()
				to, err := os.Create(file + ".back")
				if err != nil {
					return err
				}
				defer to.Close()
				err = r.time(path.series, at("vmm", vmm), func() error { return through(ctx, from, to) })
				if back, statErr := os.Stat(to.Name()); err == nil && !path.in && (statErr != nil || back.Size() != c.Amount) {
					return errors.Join(statErr, errors.New("the file has not arrived whole"))
				}
				_, removeErr := testVM{s, "source", true}.do(ctx, "rm", "-f", "/large")
				return cmp.Or(err, removeErr)
			}}
		}
		trials = append(trials, move(viaPort, func(ctx context.Context, in io.Reader, out io.Writer) error {
			return throughPort(ctx, address, in, out)
		}))
		if path.series != copyIn { // which is timed beside microsandbox's
			trials = append(trials, move(ours, func(ctx context.Context, in io.Reader, out io.Writer) error {
				cli := cli
				cli.stdin, cli.stdout = in, out
				_, err := cli.run(ctx, either(path.series == copyOut, []string{"cp", "source:/kept", file + ".back"}, with([]string{"exec", "-i", "source", "--"}, args...))...)
				return err
			}))
		}
	}
	return trials, nil
}

func throughPort(ctx context.Context, address string, in io.Reader, out io.Writer) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.Copy(conn, in); err != nil {
		return err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(out, conn)
	return err
}

func (c *Commands) summarize(r *Report) {
	against := func(series, peer string, bound float64) {
		r.checkTarget(series+", "+peer+" / ramify", r.median(series, at("vmm", peer))/r.median(series, at("vmm", ours)), times, atLeast, bound)
	}
	against(branchAndExec, microsandbox, 10)
	against(execTrue, microsandbox, 6)
	against(bootAndExec, microsandbox, 1)
	against(copyIn, microsandbox, 3)
	against(idleCPU, microsandbox, 2)
	for _, series := range []string{copyIn, copyOut, stdinStream, stdoutStream} {
		against(series, viaPort, 1)
	}
	r.checkTarget("branch and first command, each of three children / a single child", r.median(threeChildren, at("vmm", ours))/3/r.median(branchAndExec, at("vmm", ours)), times, atMost, 1.1)
}
