package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/qemu"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	throughput = "throughput"

	diskWrite, diskRead     = "disk write", "disk read"
	netReceive, netSend     = "network, to the guest", "network, from the guest"
	vsockReceive, vsockSend = "vsock, to the guest", "vsock, from the guest"
)

// IO moves data through a Linux guest's disk, network and vsock, and through QEMU's
// virtio-blk and user networking. Its servers are on loopback. A zero setting is
// the host's default.
type IO struct {
	// Amount is the size of each transfer, but for the disk, which gets more.
	Amount int64
	// Files is how many small files go through the mounted folder.
	Files  int
	Rounds int
	// Only, if set, is the one of [IOParts] to measure.
	Only string
}

// IOParts returns the names of the parts of [IO].
func IOParts() []string { return []string{"devices", "folder", "project"} }

// Check implements [Suite].
func (o *IO) Check() error {
	if o.Amount < 0 || o.Amount > 2*gib || o.Amount%mib != 0 {
		return fmt.Errorf("a transfer must be whole MiB, and at most 2 GiB, not %s", size.Format(o.Amount))
	}
	if o.Only != "" && !slices.Contains(IOParts(), o.Only) {
		return fmt.Errorf("there is no part %q: choose one of %s", o.Only, strings.Join(IOParts(), ", "))
	}
	return cmp.Or(ifGiven("rounds", o.Rounds, maxRounds), ifGiven("the number of files", o.Files, 10*projectFiles))
}

func (o *IO) describe() (name, about string) {
	return "io", fmt.Sprintf("%d rounds of %s through Linux, %s through its disk and %d files through a folder, with ramify and with QEMU",
		o.Rounds, size.Format(o.Amount), size.Format(o.onDisk()), o.Files)
}

func (o *IO) needsLinux() bool { return true }

func (o *IO) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &o.Amount, gib, 32*mib)
	fill(t, &o.Files, projectFiles, 500)
	fill(t, &o.Rounds, 7, 3)
	virtiofsd, err := qemu.Virtiofsd()
	t.tools = append(t.tools, virtiofsd)
	return cmp.Or(err, t.includeQEMU(ctx), t.includeLinux(ctx, ""))
}

// A shell runs one line in a guest.
type shell func(ctx context.Context, line string) (string, error)

const ioMemory = int64(256 * mib)

// besideQEMU boots the same Linux in QEMU as v has, for as long as use takes.
func besideQEMU(ctx context.Context, v testVM, configure func(*qemu.Config), use func(qemuVM) error) error {
	cmdline, err := v.do(ctx, "cat", "/proc/cmdline")
	if err != nil {
		return err
	}
	return v.s.withLinux(ctx, defaultImage, cmdline, ioMemory, func(c qemu.Config) error {
		configure(&c)
		q, err := startQEMU(ctx, c)
		if err != nil {
			return err
		}
		defer q.Close()
		if err := q.awaitBoot(); err != nil {
			return err
		}
		return use(q)
	})
}

// shells returns one for each VMM.
func shells(v testVM, q qemuVM) map[string]shell {
	return map[string]shell{
		ours:   func(ctx context.Context, line string) (string, error) { return v.do(ctx, "sh", "-c", line) },
		theirs: func(ctx context.Context, line string) (string, error) { return q.do(ctx, line) },
	}
}

func (o *IO) measure(ctx context.Context, s *session, r *Report) error {
	for i, measure := range []func(context.Context, *session, *Report) error{o.measureDevices, o.measureFolder, o.measureProject} {
		if o.Only != "" && o.Only != IOParts()[i] {
			continue
		}
		if err := measure(ctx, s, r); err != nil {
			return err
		}
	}
	return nil
}

func (o *IO) measureDevices(ctx context.Context, s *session, r *Report) error {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port

	request := Guest{MemoryBytes: new(ioMemory)}.coldBoot()
	request.Egress = api.Egress{Net: api.NetNone, Allow: []string{fmt.Sprint("host:", port)}}
	s.progress("booting Linux", 0, 0)
	vm, err := s.create(ctx, request)
	if err != nil {
		return err
	}
	v := testVM{s, vm.ID, true}
	err = besideQEMU(ctx, v, func(c *qemu.Config) { c.Network = true }, func(q qemuVM) error {
		// QEMU's router finds the guest by ARP, which ramify's has no need of.
		if _, err := q.do(ctx, "ip link set eth0 arp on"); err != nil {
			return err
		}
		trials := o.overVsock(r, v)
		for name, sh := range shells(v, q) {
			// The first write is left out, since it allocates.
			if _, err := sh(ctx, o.writeLine()); err != nil {
				return err
			}
			trials = append(trials, o.overDisk(r, name, sh)...)
			trials = append(trials, o.overNetwork(r, name, sh, listener)...)
		}
		defer o.summarize(r)
		return s.rounds(ctx, "moving data", o.Rounds, trials...)
	})
	return errors.Join(err, v.remove(ctx))
}

func blocks(bytes int64) string { return fmt.Sprintf("bs=1M count=%d status=none", bytes/mib) }

// onDisk is enough for a clock that counts hundredths of a second, and fits the default disk.
func (o *IO) onDisk() int64 { return min(16*o.Amount, 2*gib) }

// writeLine writes zeros, in which neither VMM looks for a shortcut.
func (o *IO) writeLine() string {
	return "dd if=/dev/zero of=/bench oflag=direct conv=notrunc " + blocks(o.onDisk())
}

// transfer is a trial that records the rate of what move times.
func transfer(r *Report, path, vmm string, bytes int64, move func(context.Context) (time.Duration, error)) trial {
	p := at("path", path, "vmm", vmm)
	return trial{p.String(), func(ctx context.Context) error {
		took, err := move(ctx)
		if err == nil {
			r.add(throughput, p, "MiB/s", float64(bytes/mib)/took.Seconds())
		}
		return err
	}}
}

// timedInside times a line by the guest's clock, since the two VMMs take commands in different ways.
func timedInside(sh shell, line string) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		out, err := sh(ctx, "read from _ </proc/uptime && "+line+" && read to _ </proc/uptime && echo $from $to")
		if err != nil {
			return 0, err
		}
		var from, to float64
		if _, err := fmt.Sscan(out, &from, &to); err != nil {
			return 0, fmt.Errorf("read the guest's clock in %.200q: %w", out, err)
		}
		return time.Duration((to - from) * float64(time.Second)), nil
	}
}

// overDisk goes past the guest's cache.
func (o *IO) overDisk(r *Report, vmm string, sh shell) []trial {
	return []trial{
		transfer(r, diskWrite, vmm, o.onDisk(), timedInside(sh, o.writeLine())),
		transfer(r, diskRead, vmm, o.onDisk(), timedInside(sh, "dd if=/bench of=/dev/null iflag=direct "+blocks(o.onDisk()))),
	}
}

// overNetwork times one connection at the server, from its start to its end.
func (o *IO) overNetwork(r *Report, vmm string, sh shell, listener net.Listener) []trial {
	connect := func(program string, serve func(*net.TCPConn) error) func(context.Context) (time.Duration, error) {
		return func(ctx context.Context) (took time.Duration, _ error) {
			var server sync.WaitGroup
			var served error
			server.Go(func() {
				conn, err := listener.Accept()
				if served = err; err == nil {
					defer conn.Close()
					defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
					took, served = timed(func() error { return serve(conn.(*net.TCPConn)) })
				}
			})
			_, err := sh(ctx, fmt.Sprintf("nc %s %d -e %s", wire.GatewayAddr(), listener.Addr().(*net.TCPAddr).Port, program))
			if err != nil {
				_ = listener.Close() // the suite is over, and the server may still be waiting
			}
			server.Wait()
			return took, cmp.Or(err, served)
		}
	}
	return []trial{
		transfer(r, netReceive, vmm, o.Amount, connect("dd of=/dev/null iflag=fullblock "+blocks(o.Amount), func(conn *net.TCPConn) error {
			if _, err := io.Copy(conn, o.data()); err != nil {
				return err
			}
			_, err := io.Copy(io.Discard, conn) // ends when the guest has read it all
			return err
		})),
		transfer(r, netSend, vmm, o.Amount, connect("dd if=/dev/zero "+blocks(o.Amount), func(conn *net.TCPConn) error {
			return o.checkCount(io.Copy(io.Discard, conn))
		})),
	}
}

func (o *IO) data() io.Reader {
	block := bytes.Repeat([]byte{'x'}, mib)
	blocks := make([]io.Reader, o.Amount/mib)
	for i := range blocks {
		blocks[i] = bytes.NewReader(block)
	}
	return io.MultiReader(blocks...)
}

func (o *IO) checkCount(n int64, err error) error {
	if err == nil && n != o.Amount {
		return fmt.Errorf("%d of %d bytes arrived", n, o.Amount)
	}
	return err
}

// overVsock times a command's input and output, all the way from a client of the daemon.
func (o *IO) overVsock(r *Report, v testVM) []trial {
	run := func(ctx context.Context, line string, cmd client.Command) (time.Duration, error) {
		cmd.Args, cmd.Timeout = []string{"sh", "-c", line}, commandTimeout
		return timed(func() error {
			exit, err := v.s.client.Exec(ctx, v.id, cmd)
			if err == nil && exit.ExitCode != 0 {
				err = errors.New(line + " failed")
			}
			return err
		})
	}
	return []trial{
		transfer(r, vsockReceive, ours, o.Amount, func(ctx context.Context) (time.Duration, error) {
			return run(ctx, "dd of=/dev/null iflag=fullblock "+blocks(o.Amount), client.Command{Stdin: o.data()})
		}),
		transfer(r, vsockSend, ours, o.Amount, func(ctx context.Context) (time.Duration, error) {
			var received client.Meter
			took, err := run(ctx, "dd if=/dev/zero "+blocks(o.Amount), client.Command{Stdout: &received})
			return took, o.checkCount(received.Count(), err)
		}),
	}
}

func (o *IO) summarize(r *Report) {
	chart := plot.Bars{
		Title: "Throughput of a guest's devices", Note: r.plotNote(), Value: plot.Axis{Label: "MiB a second"},
		Groups: []string{diskWrite, diskRead, netReceive, netSend, vsockReceive, vsockSend}, Series: []plot.BarSeries{{Name: ours}, {Name: theirs}},
	}
	for _, path := range chart.Groups {
		rate := func(vmm string) float64 { return r.median(throughput, at("path", path, "vmm", vmm)) }
		r.checkTarget(path+", ramify / QEMU", rate(ours)/rate(theirs), times, atLeast, either(path == diskWrite || path == diskRead, 1.25, 1))
		for i, bars := range chart.Series {
			chart.Series[i].Values = append(bars.Values, rate(bars.Name))
		}
	}
	r.addPlot("throughput", chart)
}
