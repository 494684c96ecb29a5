package dirty

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
)

// Size prints a count of pages as an amount of memory.
func Size(pages int) string { return size.Format(int64(pages) * dirtylog.PageSize) }

// Rate prints bytes a second.
func Rate(bytes float64) string { return size.Format(int64(bytes)) + "/s" }

// Time prints microseconds to three digits.
func Time(micros int64) string {
	unit := time.Duration(math.Pow10(len(strconv.FormatInt(micros, 10))))
	return (time.Duration(micros) * time.Microsecond).Round(min(unit, time.Second)).String()
}

// Sampling says which pages were compared.
func Sampling(oneIn int) string {
	if oneIn == 1 {
		return "every page compared"
	}
	return fmt.Sprintf("1 page in %d compared", oneIn)
}

// About describes the VM that was watched, but for its name.
func (s *Study) About() string {
	facts := []string{s.Start.Guest, Size(s.Start.MemoryPages)}
	for _, fact := range [][2]string{{s.Start.Host, "host"}, {s.Start.Tracker, "tracker"}} {
		if fact[0] != "" {
			facts = append(facts, fact[0]+" "+fact[1])
		}
	}
	return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), ", ")
}

// Copied lists the pages of each round.
func (s Snapshot) Copied() string {
	var counts []string
	for _, r := range s.Rounds {
		counts = append(counts, strconv.Itoa(r.Pages))
	}
	return strings.Join(counts, " → ")
}

func (s Snapshot) String() string {
	text := fmt.Sprintf("%s snapshot at %s: paused %s", s.Mode, Time(s.AtMicros), Time(s.PauseMicros))
	if s.EstimateMicros > 0 {
		text += fmt.Sprintf(" (estimated %s)", Time(s.EstimateMicros))
	}
	return text + ", copied " + s.Copied() + " pages"
}

// An Answer is one question's, in words and as a table. Its texts are the
// trace's, which may hold anything.
type Answer struct {
	Question, Text string
	Head           []string
	// Rows is empty if Text says it all.
	Rows [][]string
}

// Answers returns the summary for people to read.
func (s Summary) Answers() []Answer {
	return []Answer{s.whoWrote(), s.howItGrows(), s.whatChanged(), s.whatPause(), s.whatRounds()}
}

func (s Summary) whoWrote() Answer {
	a := Answer{
		Question: "Who wrote memory?",
		Text:     fmt.Sprintf("%s in %s. A rate counts each page once in an interval.", Size(s.All.Pages), Time(s.Micros)),
		Head:     []string{"writer", "pages", "size", "mean rate", "peak rate"},
	}
	for _, name := range InOrder(s.Writers) {
		w := s.Writers[name]
		a.Rows = append(a.Rows, []string{name, strconv.Itoa(w.Pages), Size(w.Pages), Rate(w.MeanRate), Rate(w.PeakRate)})
	}
	return a
}

func (s Summary) howItGrows() Answer {
	a := Answer{
		Question: "How does the dirty set grow with the interval?",
		Text:     "The mean of the distinct pages in spans that do not overlap.",
		Head:     []string{"span", "spans", "pages", "size", "rate"},
	}
	for _, span := range s.Growth {
		bytes := span.Pages * dirtylog.PageSize
		a.Rows = append(a.Rows, []string{
			Time(span.Micros), strconv.Itoa(span.Count), fmt.Sprintf("%.0f", span.Pages), size.Format(int64(bytes)), Rate(bytes * 1e6 / float64(span.Micros)),
		})
	}
	return a
}

// classes names the elements of [Changes.Pages].
var classes = []string{"none", "1 to 8", "9 to 64", "65 to 512", "513 to 4096"}

func (c *Changes) dirty() (pages float64) {
	for _, n := range c.Pages {
		pages += n
	}
	return pages
}

func (s Summary) whatChanged() Answer {
	a := Answer{Question: "How many dirty pages really changed?", Text: "No page was compared.", Head: []string{"bytes changed", "pages", "share"}}
	c := s.Changes
	if c == nil || c.Compared == 0 {
		return a
	}
	dirty := c.dirty()
	a.Text = fmt.Sprintf("%.1f%% of the pages and %.1f%% of their bytes, or %s (%s).",
		100*(dirty-c.Pages[0])/dirty, 100*c.Bytes/dirty/dirtylog.PageSize, size.Format(int64(c.Bytes)), Sampling(c.OneIn))
	for class, pages := range c.Pages {
		a.Rows = append(a.Rows, []string{classes[class], fmt.Sprintf("%.0f", pages), fmt.Sprintf("%.1f%%", 100*pages/dirty)})
	}
	return a
}

func (s Summary) whatPause() Answer {
	a := Answer{Question: "What pause would each mode cost?", Text: "Pauses were not estimated."}
	if p := s.Pause; p != nil {
		a.Text = fmt.Sprintf("At the end, about %s live, %s diff and %s full.", Time(p.LiveMicros), Time(p.DiffMicros), Time(p.FullMicros))
	}
	return a
}

func (s Summary) whatRounds() Answer {
	a := Answer{
		Question: "What did each round of a snapshot copy?", Text: "No snapshot or branch was taken meanwhile.",
		Head: []string{"at", "mode", "pause", "estimated", "throttled", "copied again", "pages in each round"},
	}
	if s.SnapshotCount > 0 {
		a.Text = "The last round is inside the pause."
	}
	if len(s.Snapshots) < s.SnapshotCount {
		a.Text += fmt.Sprintf(" These are %d of %d snapshots.", len(s.Snapshots), s.SnapshotCount)
	}
	orNone := func(micros int64) string {
		if micros == 0 {
			return "-"
		}
		return Time(micros)
	}
	for _, snapshot := range s.Snapshots {
		again := 0
		for _, r := range snapshot.Rounds {
			again += r.Again
		}
		a.Rows = append(a.Rows, []string{
			Time(snapshot.AtMicros), snapshot.Mode, Time(snapshot.PauseMicros), orNone(snapshot.EstimateMicros),
			orNone(snapshot.ThrottledMicros), strconv.Itoa(again), snapshot.Copied(),
		})
	}
	return a
}
