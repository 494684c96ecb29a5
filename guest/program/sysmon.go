package program

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// RelaxSysmon lets the Go runtime's sysmon, which is the first thread that it starts, wake late. While a program is
// busy that thread sleeps for 20 µs at a time, which is expensive where a timer's interrupt is virtual. It takes root.
func RelaxSysmon(slack time.Duration) {
	tasks, _ := os.ReadDir("/proc/self/task") // without them the program is only slower
	var threads []int
	for _, task := range tasks {
		if id, err := strconv.Atoi(task.Name()); err == nil && id != os.Getpid() {
			threads = append(threads, id)
		}
	}
	if len(threads) > 0 {
		path := "/proc/" + strconv.Itoa(slices.Min(threads)) + "/timerslack_ns"
		_ = os.WriteFile(path, strconv.AppendInt(nil, slack.Nanoseconds(), 10), 0) // likewise
	}
}
