package main

func trackerTests(name string) tests {
	return tests{pkg: "./dirtylog/trackertest", pattern: "Conform/" + name}
}

var tracking = []mutation{
	mutate("track: what was written before the log", machineTests("OnlyWhatWasWritten"), "dirtylog/deferred.go", remove("d.mem.shadow.addHarvested(written)")),
	mutate("track: the log starts before the scan", dirtylogTests, "dirtylog/deferred.go", replace("if err := d.enable(); err != nil {", "defer d.enable()\n\tif err := error(nil); err != nil {")),
	mutate("track: a file's page that was zeroed before the log", dirtylogTests, "dirtylog/deferred.go", replace("filled.Has(page)", "filled.Has(-1)")),
	mutate("track: a zeroed page that the host has dropped", dirtylogTests, "dirtylog/release.go", remove("anonymous.Union(b.filled)")),
	mutate("track: a page that stays writable is reported", trackerTests("adaptive"), "dirtylog/kvm.go",
		replace("dirty.orWords(slot.First/64+at, piece)", "defer dirty.orWords(slot.First/64+at, piece)")),
	mutate("track: a page that has stopped changing is protected", trackerTests("adaptive"), "dirtylog/adaptive.go", replace("since >= h.period", "false")),
	mutate("track: manual protection clears each piece in its place", trackerTests("manual"), "dirtylog/kvm.go", replace("at*64, piece", "0, piece")),
	mutate("track: the ring of every vCPU", trackerTests("ring"), "dirtylog/ring.go", replace("l.VM.DirtyRings() {", "l.VM.DirtyRings()[:min(1, len(l.VM.DirtyRings()))] {")),
	mutate("track: a ring's pages in their slot", trackerTests("ring"), "dirtylog/ring.go", replace("l.Slots[slot].First", "l.Slots[slot*0].First")),
	mutate("track: rings are reset before any copy", trackerTests("ring"), "dirtylog/ring.go", replace("taken > 0; try++", "taken > ringEntries/2; try++")),
	mutate("track: userfaultfd claims a new mapping", trackerTests("uffd"), "dirtylog/uffd_unsafe.go", replace("p.claim(r); err", "error(nil); err")),
	mutate("track: the guest's writes before the VMM's are kept", dirtylogTests, "dirtylog/hostwrites.go",
		replace("f.keep()\n\tf.writing = append(f.writing, r)", "f.writing = append(f.writing, r)\n\tf.keep()")),
	mutate("track: a comparison copies only in the pause", machineTests("KeepsEveryPage/compare"), "vmm/capture.go", remove(" && !m.config.Tracker.NeedsPause")),
}
