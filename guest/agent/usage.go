package agent

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

func (*agent) Usage() (wire.Usage, error) {
	var root unix.Statfs_t
	stat, statErr := os.ReadFile("/proc/stat")
	meminfo, memErr := os.ReadFile("/proc/meminfo")
	if err := errors.Join(statErr, memErr, unix.Statfs("/", &root)); err != nil {
		return wire.Usage{}, err
	}
	bytesOf := func(key string) int64 { return append(numbersAfter(meminfo, key+":"), 0)[0] << 10 }
	u := wire.Usage{
		Memory: bytesOf("MemTotal"), MemoryUsed: bytesOf("MemTotal") - bytesOf("MemAvailable"), MemoryInCaches: bytesOf("Cached"),
		Disk: int64(root.Blocks) * root.Bsize, DiskUsed: int64(root.Blocks-root.Bfree) * root.Bsize,
	}
	const idle, waiting, last = 3, 4, 7 // the columns of proc_stat(5); the later ones are counted twice
	for column, ticks := range numbersAfter(stat, "cpu ") {
		if column <= last {
			u.AllTicks += ticks
		}
		if column <= last && column != idle && column != waiting {
			u.BusyTicks += ticks
		}
	}
	return u, nil
}

// numbersAfter returns those on the line that begins with key.
func numbersAfter(text []byte, key string) (numbers []int64) {
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+key)
	line, _, _ := strings.Cut(rest, "\n")
	for field := range strings.FieldsSeq(line) {
		if n, err := strconv.ParseInt(field, 10, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
