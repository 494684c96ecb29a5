package dirty

import (
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ramify-vmm/ramify/dirtylog/trace"
)

func run(first, count int) trace.Pages { return trace.Pages{{First: first, Count: count}} }

// sliding is a trace of n seconds, each of which writes the same 10 pages and 2 new ones.
func sliding(n int) *Study {
	s := new(Study)
	s.Add(trace.Record{Start: &trace.Start{MemoryPages: 1 << 16, IntervalMicros: 1e6}})
	for i := range n {
		s.Add(trace.Record{Sample: &trace.Sample{
			AtMicros: int64(i+1) * 1e6,
			Written:  map[string]trace.Pages{"guest": append(run(0, 10), run(100+2*i, 2)...), "block": run(9, 1)},
			Changes:  &trace.Changes{OneIn: 1 + i%2, Pages: [5]int{1, 0, 3}, Bytes: 30},
			Pause:    &trace.Pause{DiffMicros: int64(i + 1)},
		}})
	}
	return s
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestTheFiguresOfAKnownTrace(t *testing.T) {
	s := sliding(12)
	summary := s.Summary()
	same(t, "the latest interval", s.Latest, Interval{Micros: 1e6, Pages: 12, WorkingSet: 30, SinceStart: 34})
	same(t, "growth", summary.Growth, []Span{{1e6, 12, 12}, {2e6, 6, 14}, {4e6, 3, 18}, {8e6, 1, 26}})
	same(t, "all writes", summary.All, Writes{append(run(0, 10), run(100, 24)...), 34, 12 * 4096, 12 * 4096})
	same(t, "the disk's writes", summary.Writers["block"], Writes{run(9, 1), 1, 4096, 4096})
	same(t, "changes", summary.Changes, &Changes{OneIn: 2, Compared: 48, Pages: [5]float64{18, 0, 54}, Bytes: 540})
}

func TestASnapshotIsHeldToTheEstimateBeforeIt(t *testing.T) {
	s := sliding(5)
	for _, at := range []int64{3.5e6, 3.7e6} {
		s.Add(trace.Record{Snapshot: &trace.Snapshot{
			AtMicros: at, Mode: "diff", TotalMicros: 1e5, Rounds: trace.Rounds{{Copied: run(0, 10)}, {Copied: run(7, 5)}},
		}})
	}
	first, second := s.Snapshots()[0], s.Snapshots()[1]
	same(t, "the rounds", first.Rounds, []Round{{Pages: 10}, {Pages: 5, Again: 3}})
	same(t, "the estimates", []int64{first.EstimateMicros, second.EstimateMicros}, []int64{3, 0})
}

func TestALongTraceKeepsFewColumns(t *testing.T) {
	s := sliding(1000)
	s.Add(trace.Record{Sample: &trace.Sample{AtMicros: 1100e6}})
	line := &s.timeline
	same(t, "the count of columns", len(line.columns), 138)
	same(t, "the end", line.seconds(137), 1100)
	same(t, "the guest's pages in a column", line.columns[3].pages["guest"], 8*12)
	same(t, "those in its first band", line.columns[3].bands[0][0], 8*10)
	if err := s.WriteReport(io.Discard); err != nil {
		t.Error(err)
	}
}

func TestTimesHaveThreeDigits(t *testing.T) {
	for micros, want := range map[int64]string{0: "0s", 412: "412µs", 1234: "1.23ms", 999_999: "1s", 12_345_678: "12.3s", 3_601_400_000: "1h0m1s"} {
		same(t, "the time", Time(micros), want)
	}
}
