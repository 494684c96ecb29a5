package capped

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
)

const violationVariable = "RAMIFY_CAPPED_VIOLATION"

// allocateTooMuch takes far more than the caps below, and then waits to be ended.
func allocateTooMuch(t *testing.T) {
	var kept [][]byte
	for range 512 {
		kept = append(kept, make([]byte, 1<<20))
	}
	runtime.GC()
	<-t.Context().Done()
	runtime.KeepAlive(kept)
}

func TestATestThatRunsAwayIsEnded(t *testing.T) {
	violations := map[string]func(){
		"holds more than 16 MiB": func() { guard(t, 16<<20, time.Minute); allocateTooMuch(t) },
		"takes more than 1ms":    func() { guard(t, guardBytes, time.Millisecond); <-t.Context().Done() },
		"with 16 MiB and 60 s":   func() { Run(t, 16<<20, func() { runtime.KeepAlive(make([]byte, 1<<30)) }) },
	}
	if violate := violations[os.Getenv(violationVariable)]; violate != nil {
		violate()
		return
	}
	for want := range violations {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), violationVariable+"="+want)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("want a failure with %q, got %v:\n%.1000s", want, err, out)
		}
	}
}
