package cgroup

import (
	"os"
	"os/exec"
	"strconv"
	"testing"
)

func TestOnlyAnotherProgramsProcessIsForeign(t *testing.T) {
	child := exec.CommandContext(t.Context(), "cat")
	input, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	cases := map[int]bool{os.Getpid(): false, child.Process.Pid: false, os.Getppid(): true}
	// A container sees no kernel thread.
	if name, _ := os.ReadFile("/proc/2/comm"); string(name) == "kthreadd\n" {
		cases[2] = false
	}
	for pid, want := range cases {
		if got := foreign(strconv.Itoa(pid)); got != want {
			t.Errorf("process %d is foreign: %v; the child is %d", pid, got, child.Process.Pid)
		}
	}
	_ = input.Close() // Wait reports the outcome
	if err := child.Wait(); err != nil || foreign(strconv.Itoa(child.Process.Pid)) {
		t.Errorf("the child ended with %v, or is foreign since", err)
	}
}
