package api

import (
	"bytes"
	"testing"
	"time"
)

func TestTimesRoundUp(t *testing.T) {
	for d, want := range map[time.Duration][2]int64{
		0:                       {0, 0},
		time.Nanosecond:         {1, 1},
		time.Millisecond:        {1000, 1},
		time.Millisecond + 1:    {1001, 2},
		1500 * time.Microsecond: {1500, 2},
	} {
		if got := [2]int64{Micros(d), Millis(d)}; got != want {
			t.Errorf("%v is %v µs and ms, want %v", d, got, want)
		}
	}
}

func TestCollectorKeepsTheStartAndSaysSo(t *testing.T) {
	var stdout, stderr Collector
	write := func(p []byte) {
		if n, err := stdout.Write(p); n != len(p) || err != nil {
			t.Fatalf("Write took %d of %d bytes: %v", n, len(p), err)
		}
	}
	write(bytes.Repeat([]byte("x"), MaxCollectedOutput))
	if Collected(&stdout, &stderr, Exit{}).Truncated {
		t.Error("output of exactly the limit counts as cut")
	}
	write([]byte("more"))
	if out := Collected(&stdout, &stderr, Exit{}); !out.Truncated || len(out.Stdout) != MaxCollectedOutput {
		t.Errorf("kept %d bytes, truncated %t", len(out.Stdout), out.Truncated)
	}
}
