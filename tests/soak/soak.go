// Package soak holds the long tests that `make soak` runs. They have the build
// tag soak, and each logs its figures on one line.
//
// RAMIFY_SOAK_PERCENT scales their counts, and RAMIFY_SOAK_SEED repeats the
// choices of an earlier run.
package soak

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// Count returns how many of a full run's rounds to make.
func Count(t testing.TB, full int) int {
	t.Helper()
	return max(1, full*int(setting(t, "RAMIFY_SOAK_PERCENT", 100))/100)
}

// Random returns a source of choices. If the test fails, it logs the seed.
func Random(t testing.TB) *rand.Rand {
	t.Helper()
	seed := setting(t, "RAMIFY_SOAK_SEED", uint64(rand.Uint32()))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("RAMIFY_SOAK_SEED=%d", seed)
		}
	})
	return rand.New(rand.NewPCG(seed, 0))
}

func setting(t testing.TB, name string, fallback uint64) uint64 {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		t.Fatalf("%s is %q, and must be a whole number", name, text)
	}
	return n
}
