package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/qemu"
)

const (
	bootedWrite           = "a booted guest's first write"
	childRead, childWrite = "a child's first read", "a child's first write"

	// resumed is a VM of ours that comes from a tag, and not from a branch.
	resumed = "ramify, from a tag"
)

// Memory times a guest's first use of its memory beside QEMU's, whose children come from a template: they map its
// memory privately, in processes that were started ahead. A zero setting is the host's default.
type Memory struct {
	// InUse is what a booted guest writes, and a child reads. The child then writes a quarter of it.
	InUse  int64
	Rounds int
}

// Check implements [Suite].
func (m *Memory) Check() error {
	if m.InUse < 0 || m.InUse%mib != 0 {
		return fmt.Errorf("the memory in use must be whole MiB, not %s", size.Format(m.InUse))
	}
	return cmp.Or(ifGiven("rounds", m.Rounds, maxRounds), Subject{}.checkMemory(m.size(), m.InUse))
}

func (m *Memory) size() int64 { return max(2*m.InUse, vmm.MinMemory) }

func (m *Memory) needsLinux() bool { return false }

func (m *Memory) describe() (name, about string) {
	return "memory", fmt.Sprintf("%d rounds of the workload guest with %s in use in %s, with ramify and with QEMU's templates", m.Rounds, size.Format(m.InUse), size.Format(m.size()))
}

func (m *Memory) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &m.InUse, gib, 32*mib)
	fill(t, &m.Rounds, 5, 3)
	return t.includeQEMU(ctx)
}

// A memoryRun is one run of [Memory].
type memoryRun struct {
	*Memory
	s       *session
	r       *Report
	checked verified
}

func (m *Memory) measure(ctx context.Context, s *session, r *Report) error {
	if err := s.checkRoom(ctx, 4*m.InUse, 2*m.InUse); err != nil {
		return fmt.Errorf("write %s: %w; ask for less", size.Format(m.InUse), err)
	}
	run := &memoryRun{Memory: m, s: s, r: r}
	defer run.checked.report(r)
	defer m.summarize(r)
	tag, err := Subject{}.base(ctx, s, spinning, m.size(), m.InUse)
	if err != nil {
		return err
	}
	return withWorkload(m.size(), 0, func(c qemu.Config) error {
		template, digest, err := run.template(ctx, c)
		if err != nil {
			return err
		}
		defer template.Close()
		return s.rounds(ctx, "using memory", m.Rounds,
			trial{ours, run.bootAndBranch}, trial{theirs, func(ctx context.Context) error { return run.bootQEMU(ctx, c) }},
			trial{resumed, func(ctx context.Context) error { return run.resume(ctx, tag) }},
			trial{"template", func(ctx context.Context) error { return run.fromTemplate(ctx, template, digest) }})
	})
}

func (m *memoryRun) time(ctx context.Context, series, vmm string, do commandFunc, command ...string) error {
	if err := warmHost(m.InUse); err != nil {
		return err
	}
	return m.r.time(series, at("vmm", vmm), func() error { _, err := do(ctx, command...); return err })
}

func (m *memoryRun) useChild(ctx context.Context, vmm string, do commandFunc, digest string) error {
	return cmp.Or(m.time(ctx, childRead, vmm, do, "verify"), m.checked.note(ctx, verifyWorkload(ctx, do, digest)),
		m.time(ctx, childWrite, vmm, do, memoryRange{bytes: m.InUse / 4}.touch()...))
}

// timesPerRound makes up for how short a resume is, and for the first writes that [warmHost] does not protect.
const timesPerRound = 3

func (m *memoryRun) boot(ctx context.Context) (testVM, error) {
	id, err := m.s.source(ctx, Subject{}.guest(spinning, m.size()))
	v := testVM{s: m.s, id: id}
	if err != nil {
		return v, err
	}
	return v, cmp.Or(m.s.rest(ctx), m.time(ctx, bootedWrite, ours, v.do, memoryRange{bytes: m.InUse}.touch()...))
}

func (m *memoryRun) bootAndBranch(ctx context.Context) error {
	for range timesPerRound - 1 {
		v, err := m.boot(ctx)
		if err := cmp.Or(err, v.remove(ctx)); err != nil {
			return err
		}
	}
	source, err := m.boot(ctx)
	if err != nil {
		return err
	}
	digest, err := source.digest(ctx)
	if err != nil {
		return err
	}
	made, err := m.s.client.Branch(ctx, source.id, api.BranchRequest{N: 1})
	if err := cmp.Or(err, source.remove(ctx), m.s.rest(ctx)); err != nil {
		return err
	}
	child := testVM{s: m.s, id: made.Children[0]}
	return cmp.Or(m.useChild(ctx, ours, child.do, digest), child.remove(ctx))
}

func (m *memoryRun) resume(ctx context.Context, tag string) error {
	for i := range timesPerRound {
		var v testVM
		err := m.s.rest(ctx)
		took, failure := timed(func() (err error) { v, err = Subject{}.resume(ctx, m.s, tag); return err })
		if err = cmp.Or(err, failure); err == nil && i == 0 {
			err = m.useChild(ctx, resumed, v.do, "")
		}
		if err := cmp.Or(err, v.remove(ctx)); err != nil {
			return err
		}
		m.r.addTime(resumeTime, at("vmm", ours), took)
	}
	return nil
}

func (m *memoryRun) bootQEMU(ctx context.Context, c qemu.Config) error {
	for range timesPerRound {
		q, err := startQEMU(ctx, c)
		if err != nil {
			return err
		}
		err = cmp.Or(q.awaitBoot(), m.time(ctx, bootedWrite, theirs, q.do, memoryRange{bytes: m.InUse}.touch()...))
		if q.Close(); err != nil {
			return err
		}
	}
	return nil
}

// A qemuTemplate is a guest's memory, and the rest of its state.
type qemuTemplate struct {
	config qemu.Config
	state  *os.File
}

func (t qemuTemplate) Close() error { return errors.Join(t.config.Template.Close(), t.state.Close()) }

func (m *memoryRun) template(ctx context.Context, c qemu.Config) (t qemuTemplate, digest string, err error) {
	memory, memoryErr := memoryFile("template")
	state, stateErr := memoryFile("state")
	c.Template = memory
	t = qemuTemplate{c, state}
	defer func() {
		if err != nil {
			err = errors.Join(err, t.Close())
		}
	}()
	if err := cmp.Or(memoryErr, stateErr, memory.Truncate(c.Memory)); err != nil {
		return t, "", err
	}
	q, err := startQEMU(ctx, c)
	if err != nil {
		return t, "", err
	}
	defer q.Close()
	if err = q.awaitBoot(); err == nil {
		_, err = q.do(ctx, memoryRange{bytes: m.InUse}.touch()...)
	}
	if err == nil {
		digest, err = q.do(ctx, "sum")
	}
	t.config.Incoming = true
	return t, digest, cmp.Or(err, q.SaveTemplate(state))
}

func (m *memoryRun) fromTemplate(ctx context.Context, t qemuTemplate, digest string) error {
	for i := range timesPerRound {
		child, err := startQEMU(ctx, t.config)
		if err != nil {
			return err
		}
		start := time.Now()
		if err = child.Load(t.state); err == nil {
			_, err = child.do(ctx, "sum")
		}
		if err == nil {
			m.r.addTime(resumeTime, at("vmm", theirs), time.Since(start))
		}
		if err == nil && i == 0 {
			err = m.useChild(ctx, theirs, child.do, digest)
		}
		if child.Close(); err != nil {
			return err
		}
	}
	return nil
}

func (m *Memory) summarize(r *Report) {
	for _, t := range []struct {
		series, peer string
		bound        float64
	}{{bootedWrite, theirs, 1}, {childRead, "QEMU's template", 2}, {childWrite, "QEMU's template", 1}, {resumeTime, "QEMU's template", 2}} {
		r.checkTarget(targetName(m.InUse == gib, "%s, %s / ramify", t.series, t.peer),
			r.median(t.series, at("vmm", theirs))/r.median(t.series, at("vmm", ours)), times, atLeast, t.bound)
	}
}
