package harness

import "testing"

// Scaled returns full, or short under go test -short. `make test` sets that flag
// on a machine without KVM, where even the workload guest is emulated. A short
// test is smaller, and is never skipped.
func Scaled[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}
