package bench

// All returns every suite, with the defaults for whichever host it comes to run on.
func All() []Suite {
	return []Suite{
		&Load{Guest: Guest{Workload: "idle"}, Cycles: 1000, Concurrency: 16},
		&Load{Cycles: 200, Concurrency: 4},
		&FirstExec{Rounds: 10},
	}
}
