package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/qemu"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

const (
	childTime   = "request to a ready child"
	saveTime    = "save"
	restoreTime = "restore to first response"
	bootTime    = "cold boot to init"
)

// What a guest does with the memory that it has in use, between two branches.
const (
	idle      = "idle"
	unchanged = "unchanged"
	rewritten = "newly written"
)

// Peer branches the same guest on the same KVM with ramify and with QEMU, which
// saves it to a file in memory and loads that into a process that was started
// ahead. A zero setting is the host's default.
type Peer struct {
	Subject
	// Sizes are those at which an idle guest is branched.
	Sizes []int64
	// InUse is how much the workload guest has written in the other cells.
	InUse  int64
	Rounds int

	cmdline string // of ramify's Linux
}

// A peerCase is one cell, in which both VMMs branch.
type peerCase struct {
	memory, inUse int64
	guest         string // idle, unchanged or rewritten
}

func (d peerCase) at(vmm string) point {
	return at("memory_mib", d.memory/mib, "in_use_mib", d.inUse/mib, "guest", d.guest, "vmm", vmm)
}

func (d peerCase) String() string {
	return size.Format(d.memory) + ", " + either(d.inUse == 0, "", size.Format(d.inUse)+" ") + d.guest
}

// dirty is what the guest writes before each branch.
func (d peerCase) dirty() memoryRange {
	return memoryRange{bytes: either(d.guest == rewritten, d.inUse, 0)}
}

// Check implements [Suite].
func (p *Peer) Check() error {
	if p.InUse < 0 || p.InUse%mib != 0 {
		return fmt.Errorf("the memory in use must be whole MiB, not %s", size.Format(p.InUse))
	}
	err := cmp.Or(ifGiven("rounds", p.Rounds, maxRounds), checkSweep(p.Sizes, func(n int64) error { return p.checkMemory(n, 0) }))
	if err == nil && len(p.Sizes) > 0 {
		return p.checkMemory(p.standard(), p.InUse)
	}
	return err
}

// standard is the size at which the time to a child is judged.
func (p *Peer) standard() int64 { return nearest(p.Sizes, 2*gib) }

func (p *Peer) describe() (name, about string) {
	return "peer", fmt.Sprintf("%d rounds of %s in %s, with ramify and with QEMU", p.Rounds, p.Subject, listSizes(p.Sizes))
}

func (p *Peer) prepare(ctx context.Context, t *hostRun) error {
	if p.needsLinux() {
		fill(t, &p.Rounds, 15, 9)
		fillSweep(t, &p.Sizes, vmm.MaxMemory, mibs(256), mibs(256))
	} else {
		fill(t, &p.Rounds, 15, 3)
		fillSweep(t, &p.Sizes, vmm.MaxMemory, mibs(256, 2048, 4096), mibs(256))
		fill(t, &p.InUse, min(250*mib, p.room(p.standard())), 16*mib)
	}
	return cmp.Or(p.Check(), t.includeQEMU(ctx), p.Subject.prepare(ctx, t))
}

func (p *Peer) cases() (cases []peerCase) {
	for _, memory := range p.Sizes {
		cases = append(cases, peerCase{memory, 0, idle})
	}
	if p.needsLinux() {
		return cases
	}
	return append(cases, peerCase{p.standard(), p.InUse, unchanged}, peerCase{p.standard(), p.InUse, rewritten})
}

func (p *Peer) measure(ctx context.Context, s *session, r *Report) error {
	var checked verified
	defer checked.report(r)
	var trials []trial
	for _, d := range p.cases() {
		base, err := p.base(ctx, s, either(p.needsLinux(), waiting, spinning), d.memory, d.inUse)
		if err != nil {
			return err
		}
		b := peerRun{Peer: p, peerCase: d, s: s, r: r, checked: &checked}
		trials = append(trials,
			batched(d.at(ours).String(), p.Rounds, func(ctx context.Context, rounds int) error { return b.inRamify(ctx, base, rounds) }),
			batched(d.at(theirs).String(), p.Rounds, b.inQEMU))
	}
	if p.needsLinux() {
		var err error
		if p.cmdline, err = s.kernelArguments(ctx, p.guest(waiting, p.standard())); err != nil {
			return err
		}
	}
	defer p.summarize(r)
	return s.rounds(ctx, "branching", batchCount(p.Rounds), trials...)
}

// kernelArguments returns what ramify tells the kernel on this host.
func (s *session) kernelArguments(ctx context.Context, g Guest) (string, error) {
	id, err := s.source(ctx, g)
	if err != nil {
		return "", err
	}
	v := testVM{s, id, true}
	line, err := v.do(ctx, "cat", "/proc/cmdline")
	return line, cmp.Or(err, v.remove(ctx))
}

// A peerRun is one VMM's part of a peerCase. Each has one source at a time, whose first
// branch is not counted.
type peerRun struct {
	*Peer
	peerCase
	s       *session
	r       *Report
	checked *verified
}

// firstCommand is a program that Linux has to start, and for the workload guest its least command.
func (b peerRun) firstCommand() string { return either(b.needsLinux(), "/bin/true", "sum") }

func (b peerRun) inRamify(ctx context.Context, base string, rounds int) error {
	if b.needsLinux() {
		var cold api.Sandbox
		took, err := timed(func() (err error) {
			cold, err = b.s.create(ctx, b.Subject.guest(waiting, b.memory).coldBoot())
			return err
		})
		if err := cmp.Or(err, b.s.client.Remove(ctx, cold.ID)); err != nil {
			return err
		}
		b.r.addTime(bootTime, b.at(ours), took)
	}
	source, err := b.resume(ctx, b.s, base)
	if err != nil {
		return err
	}
	for round := range 1 + rounds {
		if err := cmp.Or(source.verify(ctx, ""), source.write(ctx, b.dirty())); err != nil {
			return err
		}
		digest, err := source.digest(ctx)
		if err := cmp.Or(err, b.s.rest(ctx), warmHost(3*b.inUse)); err != nil {
			return err
		}
		var made api.Branch
		child := source
		took, err := timed(func() (err error) {
			if made, err = b.s.client.Branch(ctx, source.id, api.BranchRequest{N: 1}); err != nil {
				return err
			}
			// The workload guest has responded to a ping by now, which is all that QEMU's has to do.
			if child.id = made.Children[0]; child.linux {
				_, err = child.do(ctx, b.firstCommand())
			}
			return err
		})
		if err != nil {
			return err
		}
		if err := cmp.Or(b.checked.note(ctx, child.verify(ctx, digest)), child.remove(ctx)); err != nil {
			return err
		}
		if round > 0 {
			b.record(ours, time.Duration(made.PauseMicros)*time.Microsecond, time.Duration(made.CaptureMicros)*time.Microsecond, took)
		}
	}
	return source.remove(ctx)
}

func (b peerRun) record(vmm string, pause, save, whole time.Duration) {
	b.r.addTime(pauseTime, b.at(vmm), pause)
	b.r.addTime(saveTime, b.at(vmm), save)
	b.r.addTime(restoreTime, b.at(vmm), whole-save)
	b.r.addTime(childTime, b.at(vmm), whole)
}

func (b peerRun) inQEMU(ctx context.Context, rounds int) error {
	runBatch := func(c qemu.Config) error {
		if err := b.s.rest(ctx); err != nil {
			return err
		}
		start := time.Now()
		source, err := startQEMU(ctx, c)
		if err != nil {
			return err
		}
		defer source.Close()
		if err := source.awaitBoot(); err != nil {
			return err
		}
		if source.linux() {
			b.r.addTime(bootTime, b.at(theirs), time.Since(start))
			_, err = source.do(ctx, "head -c 65536 /dev/urandom >"+linuxData)
		}
		for round := 0; round <= rounds && err == nil; round++ {
			err = b.migrate(ctx, source, round > 0)
		}
		return err
	}
	if b.needsLinux() {
		return b.s.withLinux(ctx, cmp.Or(b.Image, defaultImage), b.cmdline, b.memory, runBatch)
	}
	return withWorkload(b.memory, b.inUse, runBatch)
}

// migrate is QEMU's branch. Its child shares the source's disk, which spares it a copy.
func (b peerRun) migrate(ctx context.Context, source qemuVM, counted bool) error {
	if w := b.dirty(); w.bytes > 0 {
		if _, err := source.do(ctx, w.touch()...); err != nil {
			return err
		}
	}
	digest, err := source.do(ctx, digestCommand(source.linux())...)
	if err != nil {
		return err
	}
	state, err := memoryFile("state")
	if err != nil {
		return err
	}
	defer state.Close()
	empty := source.config
	empty.Incoming = true
	child, err := startQEMU(ctx, empty)
	if err != nil {
		return err
	}
	defer child.Close()
	if err := warmHost(3 * b.inUse); err != nil {
		return err
	}

	start := time.Now()
	downtime, err := source.Save(state)
	saved := time.Since(start)
	if err == nil {
		err = child.Load(state)
	}
	if err == nil {
		_, err = child.do(ctx, b.firstCommand())
	}
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	if counted {
		b.record(theirs, downtime, saved, time.Since(start))
	}
	return b.checked.note(ctx, verifyGuest(ctx, source.linux(), child.do, digest))
}

func (p *Peer) summarize(r *Report) {
	against := func(series string, d peerCase) float64 {
		return r.median(series, d.at(ours)) / r.median(series, d.at(theirs))
	}
	for _, d := range p.cases() {
		r.checkTarget("live pause / QEMU's downtime, "+d.String(), against(pauseTime, d), times, lessThan, 1)
	}
	for _, d := range p.cases() {
		switch {
		case d.memory != p.standard():
		case p.needsLinux():
			r.checkTarget("request to a child's first result, QEMU / ramify, "+d.String(), 1/against(childTime, d), times, atLeast, 5)
			r.checkTarget("cold boot to init, ramify / QEMU's microvm", against(bootTime, d), times, atMost, 1)
		default:
			r.checkTarget(targetName(d.memory == 2*gib && p.InUse == 250*mib, "%s, QEMU / ramify, %s", childTime, d), 1/against(childTime, d), times, atLeast,
				map[string]float64{idle: 50, unchanged: 50, rewritten: 8}[d.guest])
		}
	}
	for _, c := range []struct{ name, title, series string }{
		{"child", "From a branch request to a ready child", childTime},
		{"pause", "ramify's live pause and QEMU's downtime", pauseTime},
	} {
		chart := plot.Bars{Title: c.title, Note: r.plotNote(), Value: plot.Axis{Label: "milliseconds", Log: true}, Series: []plot.BarSeries{{Name: ours}, {Name: theirs}}}
		for _, d := range p.cases() {
			chart.Groups = append(chart.Groups, d.String())
			for i, bars := range chart.Series {
				chart.Series[i].Values = append(bars.Values, r.median(c.series, d.at(bars.Name))/1e3)
			}
		}
		r.addPlot(c.name, chart)
	}
}
