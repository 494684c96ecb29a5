package bench

// All returns every suite, with the defaults for whichever host it comes to run on.
func All() []Suite {
	// These would take hours on the emulated host, and say nothing about ramify's own speed.
	linux := Subject{Linux: true, ifDirect: true}
	return []Suite{
		&Floor{},
		&Size{DiskOnly: true}, &Size{Subject: linux, DiskOnly: true},
		&Dirty{}, &Dirty{Subject: linux},
		&Chain{}, &Chain{Subject: linux},
		&Fanout{}, &Fanout{Subject: Subject{Linux: true}},
		&Rollback{}, &Rollback{Subject: linux},
		&Peer{}, &Peer{Subject: Subject{Linux: true}},
		&Move{}, &Move{Linux: true},
		&Memory{},
		&Store{},
		&Layers{},
		&Confinement{},
		&Trackers{},
		&IO{},
		&Commands{},
		&E2B{},
		&Features{}, &Features{Linux: true},
		&Load{Guest: Guest{Workload: waiting}, Cycles: 500, Concurrency: 16},
		&Load{Cycles: 100, Concurrency: 4},
		&FirstExec{Rounds: 15},
	}
}

// Quick returns the suites of branching with settings so small that they take
// under a minute together, on the emulated host too.
func Quick() []Suite {
	return []Suite{
		&Floor{Rounds: 10, Memory: 256 * mib, Copy: mib},
		&Size{Sizes: mibs(64), DiskOnly: true, Rounds: 1},
		&Dirty{Memory: 256 * mib, Amounts: mibs(0, 4), Endless: 2 * mib, Rounds: 1},
		&Chain{Branches: 5, Own: mib / 16, Depths: []int{1, 5}, Rounds: 1},
		&Fanout{Counts: []int{2, 8}, Rounds: 1},
		&Rollback{Pages: []int{64}, Rounds: 5},
	}
}
