package osutil

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Space returns the size of the file system that holds path, and how many of its bytes an ordinary user may still take.
func Space(path string) (total, free int64, err error) {
	var system unix.Statfs_t
	if err := unix.Statfs(path, &system); err != nil {
		return 0, 0, fmt.Errorf("measure the file system of %s: %w", path, err)
	}
	return int64(system.Blocks) * system.Frsize, int64(system.Bavail) * system.Frsize, nil
}
