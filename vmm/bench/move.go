package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/qemu"
	"github.com/ramify-vmm/ramify/vmm/doctor"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

const (
	moveTime, downtime, bytesSent = "whole move", "downtime", "sent"
	// What the target has before a move.
	nothing, theTemplate = "nothing", "the template"
)

// Move migrates the workload guest between two daemons over TLS, and between two QEMUs over plain TCP,
// in a network namespace of its own. A zero setting is the host's default.
type Move struct {
	// Linux times a first command from a registry instead, in a guest that has Files bytes on its disk.
	Linux bool
	Files int64
	// Changed is what a guest has written since its template.
	Memory, InUse, Changed int64
	Rounds                 int
}

// Check implements [Suite].
func (m *Move) Check() error {
	if m.Files < 0 || m.Files > 64*gib || m.InUse < 0 {
		return errors.New("the files must be up to 64 GiB, and no amount may be negative")
	} else if m.Memory == 0 || m.Linux {
		return ifGiven("rounds", m.Rounds, maxRounds)
	}
	return cmp.Or(ifGiven("rounds", m.Rounds, maxRounds), Subject{}.checkMemory(m.Memory, max(m.InUse, m.Changed)))
}

func (m *Move) describe() (name, about string) {
	if m.Linux {
		return "move", fmt.Sprintf("%d rounds of Linux in %s with %s of files, from a registry", m.Rounds, size.Format(m.Memory), size.Format(m.Files))
	}
	return "move", fmt.Sprintf("%d rounds of the workload guest in %s with %s in use, with ramify and with QEMU", m.Rounds, size.Format(m.Memory), size.Format(m.InUse))
}

// needsLinux is false even for Linux. Only the daemons then go to the emulated host, while the registry and the client stay here, as a user's would.
func (*Move) needsLinux() bool { return false }

func (*Move) configuresNetwork() {}

func (m *Move) prepare(ctx context.Context, t *hostRun) error {
	if m.Linux {
		fill(t, &m.Rounds, 1, 1)
		fill(t, &m.Memory, 256*mib, 256*mib)
		fill(t, &m.Files, 2*gib, 64*mib)
		return t.includeLinux(ctx, "")
	}
	fill(t, &m.Rounds, 7, 1)
	fill(t, &m.Memory, 2*gib, 256*mib)
	fill(t, &m.InUse, min(250*mib, m.Memory/4), 16*mib)
	fill(t, &m.Changed, min(16*mib, m.InUse), mib)
	return cmp.Or(m.Check(), t.includeQEMU(ctx), t.includeCLI("ip", "tc"))
}

// A moveRun is the trials on one link.
type moveRun struct {
	*Move
	from, to node
	template string
	link     string
	r        *Report
	checked  *verified
}

func (b moveRun) at(vmm, has string) point { return at("link", b.link, "target_has", has, "vmm", vmm) }

func (m *Move) measure(ctx context.Context, s *session, r *Report) (err error) {
	if err := setLink(ctx, fastLink); err != nil {
		return fmt.Errorf("%w; the package iproute2 has ip and tc", err)
	} else if m.Linux {
		return m.fromRegistry(ctx, s, r)
	}
	b := moveRun{Move: m, r: r, checked: &verified{}}
	defer b.checked.report(r)
	if b.from, err = s.newNode(ctx, doctor.KVM); err != nil {
		return err
	} else if b.to, err = s.newNode(ctx, doctor.KVM); err != nil {
		return err
	} else if b.template, err = (Subject{}).base(ctx, b.from.session, spinning, m.Memory, m.InUse); err != nil {
		return err
	}
	file := filepath.Join(s.dir, "template")
	if _, err := travel.ExportFile(ctx, b.from.client, b.template, file); err != nil {
		return err
	} else if err := importFile(ctx, b.to.session, file); err != nil {
		return err
	}
	for _, b.link = range []string{fastLink, slowLink} {
		if err := setLink(ctx, b.link); err != nil {
			r.Notes = append(r.Notes, fmt.Sprintf("Left out: the link of %s: %v.", b.link, err))
			break
		}
		if err := s.rounds(ctx, "moving over the link that is "+b.link, m.Rounds,
			trial{ours, b.inRamify(nothing)}, trial{ours + " from a template", b.inRamify(theTemplate)}, trial{theirs, b.inQEMU}); err != nil {
			return err
		}
		b.summarize()
	}
	return nil
}

func importFile(ctx context.Context, s *session, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = travel.Import(ctx, s.client, f, travel.Arrival{})
	return err
}

func (b moveRun) inRamify(has string) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		v, written := testVM{s: b.from.session}, b.Changed
		if has == theTemplate {
			v, err = Subject{}.resume(ctx, v.s, b.template)
		} else {
			v.id, err = v.s.source(ctx, Subject{}.guest(spinning, b.Memory))
			written = b.InUse
		}
		if err := cmp.Or(err, v.write(ctx, memoryRange{bytes: written})); err != nil {
			return err
		}
		digest, err := v.digest(ctx)
		if err := cmp.Or(err, b.from.rest(ctx), b.to.rest(ctx), warmHost(3*b.InUse)); err != nil {
			return err
		}
		var moved api.Migration
		if err := b.r.time(moveTime, b.at(ours, has), func() (err error) {
			moved, err = b.from.client.Migrate(ctx, v.id, b.to.target, api.ArrivalRequest{})
			return err
		}); err != nil {
			return err
		}
		b.r.add(downtime, b.at(ours, has), micros, float64(moved.DowntimeMicros))
		b.r.add("until the target lists it", b.at(ours, has), micros, float64(moved.UnreachableMicros))
		b.r.add(bytesSent, b.at(ours, has), "MiB", float64(moved.SentBytes())/mib)
		v.s = b.to.session
		return cmp.Or(b.checked.note(ctx, v.verify(ctx, digest)), v.remove(ctx), b.from.freeBases(ctx), b.to.freeBases(ctx))
	}
}

// freeBases keeps what one move has left from serving or slowing the next.
func (n node) freeBases(ctx context.Context) error {
	_, err := n.client.Prune(ctx, api.PruneRequest{})
	return err
}

// inQEMU moves into a process that was started ahead.
func (b moveRun) inQEMU(ctx context.Context) error {
	return withWorkload(b.Memory, b.InUse, func(c qemu.Config) error {
		source, err := startQEMU(ctx, c)
		if err != nil {
			return err
		}
		defer source.Close()
		if err := source.awaitBoot(); err != nil {
			return err
		}
		digest, err := source.do(ctx, digestCommand(false)...)
		if err != nil {
			return err
		}
		c.Incoming = true
		target, err := startQEMU(ctx, c)
		if err != nil {
			return err
		}
		defer target.Close()
		free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		} else if err := cmp.Or(free.Close(), target.Listen(free.Addr().String()), warmHost(3*b.InUse)); err != nil {
			return err
		}
		var stopped time.Duration
		if err := b.r.time(moveTime, b.at(theirs, nothing), func() (err error) {
			if stopped, err = source.MoveTo(target.VM, free.Addr().String()); err == nil {
				_, err = target.do(ctx, "stats")
			}
			return err
		}); err != nil {
			return err
		}
		b.r.addTime(downtime, b.at(theirs, nothing), stopped)
		return b.checked.note(ctx, verifyWorkload(ctx, target.do, digest))
	})
}

func (b moveRun) summarize() {
	r, standard := b.r, b.Memory == 2*gib && b.InUse == 250*mib && b.Changed == 16*mib
	ofQEMU := func(series, has string) float64 {
		return r.median(series, b.at(ours, has)) / r.median(series, b.at(theirs, nothing))
	}
	name := func(text string) string { return targetName(standard, "%s, %s link", text, b.link) }
	r.checkTarget(name("downtime, ramify / QEMU"), ofQEMU(downtime, nothing), times, atMost, 1)
	r.checkTarget(name("whole move, QEMU / ramify"), 1/ofQEMU(moveTime, nothing), times, atLeast, either(b.link == fastLink, 2.0, 1))
	r.checkTarget(name("whole move to a target with the template, QEMU / ramify"), 1/ofQEMU(moveTime, theTemplate), times, atLeast, 20)
	r.checkTarget(name("sent / changed since the template"), r.median(bytesSent, b.at(ours, theTemplate))*mib/float64(b.Changed), times, atMost, 1.25)
}
