package main

import "slices"

var (
	dirtylogTests = tests{pkg: "./dirtylog", pattern: "."}
	deviceTests   = tests{pkg: "./devices", pattern: "^Test"}
	diskTests     = tests{pkg: "./vmm/internal/machine/cow", pattern: "."}
	timeTests     = tests{pkg: "./vmm/internal/machine/cpu", pattern: "^TestLinux", linux: true}
	cpuTests      = tests{pkg: "./vmm/internal/machine/cpu", pattern: "^Test"}
	orderTests    = tests{pkg: "./tests/order", pattern: "."}
	replayTests   = tests{pkg: "./tests/faults", pattern: "PowerMayBeCut|WorkerSyncs"}
)

func storeTests(pattern string) tests   { return tests{pkg: "./snapshot", pattern: pattern} }
func machineTests(pattern string) tests { return tests{pkg: "./vmm", pattern: pattern} }

var mutations = slices.Concat(marks, tracking, capturing, restoring, storing, guards, confinement, identity, daemon, disks)

// unmarked makes a device write through the call that is meant for reading.
func unmarked(mem, gpa, data string) string {
	return mem + ".Peek(" + gpa + ", uint64(len(" + data + ")), func(ram []byte) error { copy(ram, " + data + "); return nil })"
}

const markMemory = "m.shadow.mark(m.writer, pagesAround(offset, n))"

var marks = []mutation{
	mutate("mark: writes to memory", dirtylogTests, "dirtylog/memory.go", remove("defer "+markMemory)),
	mutate("mark: after the write, not before", dirtylogTests, "dirtylog/memory.go", replace("defer "+markMemory, markMemory)),
	mutate("mark: 16-bit stores", dirtylogTests, "dirtylog/memory_unsafe.go", replace("aligned(m.Fill, gpa, 2", "aligned(m.Peek, gpa, 2")),
	mutate("mark: 64-bit stores", dirtylogTests, "dirtylog/memory_unsafe.go", replace("aligned(m.Fill, gpa, 8", "aligned(m.Peek, gpa, 8")),
	mutate("mark: discards", dirtylogTests, "dirtylog/memory.go",
		replace("m.FillPages(r, func(ram []byte) error { return mapOver(ram, -1", "m.PeekPages(r, func(ram []byte) error { return mapOver(ram, -1")),
	mutate("mark: released pages", dirtylogTests, "dirtylog/release.go", replace("m.FillPages(filled,", "m.PeekPages(filled,")),
	mutate("mark: released pages that were written of late", dirtylogTests, "dirtylog/release.go",
		replace("\tb.written.TakeInto(b.filled)\n\tfor part", "\tfor part")),
	mutate("mark: no released page that was zero", dirtylogTests, "dirtylog/release.go", remove("b.filled.Remove(r)")),
	mutate("mark: released pages of a file as zeros", dirtylogTests, "dirtylog/memory.go", remove("m.backing.mapFile(r)")),
	mutate("mark: discarded blocks", diskTests, "vmm/internal/machine/cow/zero.go", remove("d.shadow.Mark(r)")),
	mutate("mark: mappings", dirtylogTests, "dirtylog/memory.go",
		replace("m.FillPages(r, func(ram []byte) error { return mapOver(ram, int", "m.PeekPages(r, func(ram []byte) error { return mapOver(ram, int")),
	mutate("mark: every page after a failed log read", dirtylogTests, "dirtylog/shadow.go", remove("s.fresh.Add(Run{Count: s.pages})")),
	mutate("mark: in every view", dirtylogTests, "dirtylog/shadow.go", replace("range s.views {", "range s.views[:min(1, len(s.views))] {")),
	mutate("mark: KVM's log", machineTests("OnlyWhatWasWritten"), "dirtylog/kvm.go", remove("dirty.orWords(slot.First/64+at, piece)")),
	mutate("mark: the slot above 4 GiB in its own place", machineTests("Above4GiB"), "dirtylog/kvm.go", replace("slot.First/64+at, piece", "at, piece")),
	mutate("mark: virtio buffers", deviceTests, "dirtylog/scatter.go", remove("defer m.shadow.mark(m.writer, b.runs...)")),
	mutate("mark: the used ring", deviceTests, "devices/queue.go",
		replace("q.mem.Write(q.Used+ringEntries+usedEntry*q.slot(), entry[:])", unmarked("q.mem", "q.Used+ringEntries+usedEntry*q.slot()", "entry[:]"))),
	mutate("mark: the used index", deviceTests, "devices/queue.go",
		replace("q.mem.Store16(q.Used+ringIndex, q.Next)", unmarked("q.mem", "q.Used+ringIndex", "le.AppendUint16(nil, q.Next)"))),
	mutate("mark: the available event", deviceTests, "devices/queue.go",
		replace("q.mem.Store16(q.availableEvent(), q.Next)", unmarked("q.mem", "q.availableEvent()", "le.AppendUint16(nil, q.Next)"))),
	mutate("mark: VMGenID", deviceTests, "devices/genid.go", replace("g.mem.Write(g.gpa, id[:])", unmarked("g.mem", "g.gpa", "id[:]"))),
	mutate("mark: the loaded kernel", machineTests("ABootWrites"), "vmm/internal/machine/loader/copy.go", replace("c.mem.Write(addr, part)", unmarked("c.mem", "addr", "part"))),
	mutate("mark: the boot tables", machineTests("ABootWrites"), "vmm/boot.go",
		replace("m.mem.Write(acpiAddr, m.acpiTables())", unmarked("m.mem", "acpiAddr", "m.acpiTables()"))),
	mutate("mark: writes to the disk", diskTests, "vmm/internal/machine/cow/cow.go", remove("defer d.shadow.Mark(blocks)")),
	mutate("mark: memory again after a failed snapshot", machineTests("AFailedOne"), "vmm/snapshot.go", remove("m.dirtyMemory.Return(c.memory.all)")),
	mutate("mark: the disk again after a failed snapshot", machineTests("AFailedOne"), "vmm/snapshot.go", remove("m.dirtyDisk.Return(c.disk.all)")),
	mutate("mark: what the oracle found", machineTests("FindsALostPage"), "vmm/verify.go", remove("wrong.Add(dirtylog.Run{First: r.First + i, Count: 1})")),
	mutate("mark: the stored intervals", storeTests("Lineage"), "snapshot/builder.go",
		replace("assign(base.memory.origins, m.DirtyMemory", "assign(nil, m.DirtyMemory")),
	mutate("mark: a page that became zero", storeTests("ZeroPages"), "snapshot/builder.go", remove("d.given.Add(dirtylog.Run{First: first, Count: len(data) / pageSize})")),
	mutate("mark: a page that changed back", storeTests("UnchangedPages"), "snapshot/unchanged.go", remove("!d.given.Has(number) && ")),
	mutate("mark: a page that became zero between rounds", storeTests("Lineage"), "snapshot/builder.go", remove("d.data.Has(number) || ")),
}

const (
	group   = "vmm/internal/machine/cpu/group.go"
	harvest = "\tif err := m.mem.Shadow().Harvest(); err != nil {\n\t\treturn err\n\t}\n"
)

var capturing = []mutation{
	mutate("save: finish the instruction in flight", machineTests("InFlight"), "vmm/vcpu.go",
		replace("t.handle(exit)", "if t.handle(exit); m.gate.wanted.Load() {\nreturn\n}")),
	mutate("save: drain the devices", machineTests("Drained"), "vmm/capture.go", remove("m.board.pause()")),
	mutate("save: wait for the request in flight", deviceTests, "devices/virtio.go", replace("for t.busy && !t.resumed {", "for false {")),
	mutate("save: keep other writers out", machineTests("HostWrites"), "dirtylog/memory.go", replace("if !m.alone {", "if false {")),
	mutate("save: read the log in the pause", machineTests("AWriter"), "vmm/capture.go", remove(harvest)),
	mutate("save: read the log last", orderTests, "vmm/capture.go", remove(harvest), replace("\tm.board.save(", harvest+"\tm.board.save(")),
	mutate("save: take the disk's blocks once it is still", machineTests("Model"), "vmm/capture.go", remove("c.disk.next()")),
	mutate("save: the last round's pages", machineTests("LastRound"), "vmm/capture.go", replace("c.stage.flush(c.builder.PutMemory)", "error(nil)")),
	mutate("save: the run state first", orderTests, group, move("vcpu.Regs(&c.Regs)", "vcpu.MPState(&c.MP)")),
	mutate("save: the deadline before the local APIC", orderTests, "vmm/capture.go",
		replace("\tif m.frozen != nil {\n\t\tc.state.cpus.Time", "\t_ = m.cpus.Save(c.state.cpus)\n\tif m.frozen != nil {\n\t\tc.state.cpus.Time"),
		replace("err := m.cpus.Save(c.state.cpus); err", "err := error(nil); err")),
	mutate("save: the vector registers", machineTests("Outlives"), group, remove("vcpu.XSave(&c.XSave),"), remove("vcpu.SetXSave(maskXSave(c.XSave, c.cpuid)),")),
}

var restoring = []mutation{
	mutate("load: CPUID first", orderTests, group,
		replace("append(g.cpuid, c.cpuid), vcpu.SetCPUID(c.cpuid)", "append(g.cpuid, c.cpuid), nil\n_ = vcpu.SetMSRs(g.loading)\nerr = vcpu.SetCPUID(c.cpuid)")),
	mutate("load: registers before events", orderTests, group, move("vcpu.SetEvents(&c.Events)", "vcpu.SetRegs(&c.Regs)")),
	mutate("load: special registers before the local APIC", orderTests, group, move("vcpu.SetLAPIC(&c.LAPIC)", "vcpu.SetSregs(&c.Sregs)")),
	mutate("load: the run state last", orderTests, group, move("vcpu.SetMPState(&c.MP)", "vcpu.SetRegs(&c.Regs)")),
	mutate("load: local APICs before the IOAPIC", orderTests, group,
		replace("\tused := g.cpuid != nil\n", "\tused := g.cpuid != nil\nfor i := range s.chips {\n_ = g.vm.SetIRQChip(&s.chips[i])\n}\n"),
		replace("err := g.vm.SetIRQChip(&s.chips[i]); err", "_, err := i, error(nil); err")),
	mutate("load: flush a used vCPU's translations", orderTests, group, remove("err = flushTLB(vcpu, c.Sregs)")),
	mutate("load: interrupts after the controllers", orderTests, "vmm/restore.go", move("m.board.genID.Notify()", "m.cpus.Load(state.cpus)")),
	mutate("load: time after the local APIC", orderTests, "vmm/restore.go",
		remove("m.cpus.LoadTime(&state.cpus.Time), "), replace("\tr.repeated = true\n", "\t_ = m.cpus.LoadTime(&state.cpus.Time)\n")),
	mutate("reset loop: undo the disk's writes", machineTests("ResetLoopUndoes"), "vmm/restore.go", remove(" || m.dirtyDisk.Count() > 0")),
	mutate("load: tell the guest of the pause", orderTests, "vmm/restore.go", remove(", m.cpus.NotePause()")),
	mutate("load: the TSC before its deadline", orderTests, "vmm/internal/machine/cpu/time.go",
		replace("\tloadTSC := g.setOffsets\n", "\t_ = g.loadDeadlines(t)\n\tloadTSC := g.setOffsets\n")),
	mutate("load: kvmclock", timeTests, "vmm/internal/machine/cpu/time.go", replace("g.vm.SetClock(&kvm.Clock{Clock: t.Clock})", "error(nil)")),
	mutate("load: one TSC offset for all", timeTests, "vmm/internal/machine/cpu/time.go",
		replace("vcpu.SetTSCOffset(tsc-base)", "vcpu.SetTSCOffset(tsc-base+uint64(time.Now().Nanosecond()))")),
	mutate("load: a distant TSC before the right one", timeTests, "vmm/internal/machine/cpu/time.go", replace("t.TSC^distant", "t.TSC^distant^distant")),
	mutate("load: no MSR without state", cpuTests, "vmm/internal/machine/cpu/msr.go", remove(" && !within(stateless, index)")),
	mutate("boot: write each MSR back", cpuTests, "vmm/internal/machine/cpu/msr.go", replace("err := vcpu.SetMSRs(msrs)", "err := error(nil)")),
	mutate("boot: fast strings", cpuTests, "vmm/internal/machine/cpu/msr.go", replace("m.Value |= fastStrings", "m.Value |= 0 * fastStrings")),
	mutate("boot: only known features", cpuTests, "vmm/internal/machine/cpu/cpuid.go", remove(".common(r.policy().shown)")),
	mutate("load: KVM judges a state before a rollback", machineTests("KVMRefuses"), "vmm/restore.go", replace("m.base == nil || m.cpus", "true || m.cpus")),
	mutate("load: a deadline of zero fires", timeTests, "vmm/internal/machine/cpu/time.go", replace("cmp.Or(t.deadlines[i], t.TSC)", "cmp.Or(t.deadlines[i])")),
	mutate("load: raise each pending line", deviceTests, "devices/virtio.go", remove("t.pin.force(state.InterruptStatus != 0 && !t.edge)")),
	mutate("load: poll the queues", deviceTests, "devices/virtio.go", replace("t.resumed = !t.closed; t.running()", "t.resumed = !t.closed; false")),
	mutate("load: a new VMGenID", machineTests("GenerationID"), "vmm/restore.go", remove(", m.board.genID.Renew()")),
	mutate("load: VMGenID after the marks are cleared", machineTests("GenerationID"), "vmm/restore.go",
		replace("\tm.board.genID.Notify()", "\tm.dirtyMemory.Take()\n\tm.board.genID.Notify()")),
	mutate("load: roll back what the guest wrote", machineTests("RollbackWrites"), "vmm/restore.go", replace("_ = mem.Shadow().HarvestAnd(r.protect)", "")),
	mutate("load: roll back what snapshots since hold", machineTests("RollbackWrites"), "vmm/restore.go", replace("addRanges(stale, changed)", "_ = changed")),
	mutate("load: roll back the disk", diskTests, "vmm/internal/machine/cow/cow.go",
		replace("\td.setOverlay(overlay)\n", "\tif d.overlay == nil {\nd.setOverlay(overlay)\n}\n")),
}

var storing = []mutation{
	mutate("store: sync a file before it is named", replayTests, "snapshot/durable.go", replace("return f.Sync()", "return nil")),
	mutate("store: layers durable before the manifest", replayTests, "snapshot/layertable.go", replace("return syncDir(lt.dir.path(layersDir))", "return nil")),
	mutate("store: the manifest durable before the tag", replayTests, "snapshot/tags.go", replace("return syncDir(st.dir.path(manifestsDir))", "return nil")),
	mutate("store: the tag durable before the response", replayTests, "snapshot/nametable.go", replace("if err = syncDir(nt.dir.path(dir)); err", "if err = nil; err")),
	mutate("store: a tag gone for good before its layers", replayTests, "snapshot/nametable.go", replace("if err := syncDir(nt.dir.path(dir)); err", "if err := error(nil); err")),
	mutate("store: sync inside the pause of a diff", replayTests, "snapshot/builder.go", replace("\treturn d.file.Sync()", "\treturn nil")),
	mutate("store: keep what a tag reaches", storeTests("AnyOrder"), "snapshot/collect.go", replace("st.names.uses[id] > 0 ||", "st.names.uses[id] > 1 ||")),
	mutate("store: keep what is open", storeTests("OutlivesItsTag"), "snapshot/collect.go", remove(" || st.layers.held[id] != nil")),
	mutate("store: keep what is being committed", storeTests("BesideCommits"), "snapshot/collect.go", remove(" || st.names.pinned[id] > 0")),
	mutate("store: keep what an unreadable tag might reach", storeTests("Unreadable"), "snapshot/references.go", replace("slices.Concat(e.reaches, e.mayReach)", "e.reaches")),
	mutate("store: hash a layer that was touched between daemons", storeTests("TouchedSinceItsCheck"), "snapshot/checks.go", replace("lt.earlier.stamps[id] != now", "lt.earlier.stamps[id] == (stamp{})")),
	mutate("store: repeat an earlier check", storeTests("NoTraceInTheStamp"), "snapshot/checks.go", remove("lt.earlier.due[id] = true")),
	mutate("store: hash a layer that was touched", storeTests("DamageIsReported"), "snapshot/layertable.go", replace("lt.stamps[id] == now", "lt.stamps[id] != stamp{}")),
	mutate("store: copy the pages that a merge moves", storeTests("Lineage"), "snapshot/builder.go", replace("d.copyFromBase(ctx, moved)", "d.copyFromBase(ctx, moved[:0])")),
}
