package workload

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/ramify-vmm/ramify/kvm"
)

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func (m *machine) stats() (gap, written uint64) {
	m.t.Helper()
	_, err := fmt.Sscanf(m.expect(0, "stats"), "longest_gap_ticks=%d pages_written=%d\n", &gap, &written)
	check(m.t, err)
	return gap, written
}

func (m *machine) generation(page int) uint32 {
	return binary.LittleEndian.Uint32(m.read(recordAddr+4*uint64(page), 4))
}

func TestEveryWorkloadBootsAndVerifies(t *testing.T) {
	for workload, pages := range map[string]int{"idle": 0, "spin": 0, "touch:1M": 256, "churn:1M": 256, "random:5K": 2} {
		for _, avx := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/avx=%t", workload, avx), func(t *testing.T) {
				m := newMachine(t, workload, 8*mib, avx)
				m.resume()
				wantText(t, m.expect(0, "verify"), fmt.Sprintf("ok: %d pages\n", pages))
				m.expect(0, "touch 2M 1M")
				wantText(t, m.expect(0, "verify"), "ok: 768 pages\n")
				wantText(t, m.expect(0, "verify all"), "ok: 1280 pages\n")
				m.pause()
				if got, want := m.console.String(), "ramify workload "+workload+" is ready\r\n"; got != want {
					t.Errorf("the console has %q, want %q", got, want)
				}
			})
		}
	}
}

func TestPingWaitsForTheFirstFill(t *testing.T) {
	m := boot(t, "touch:13M", 16*mib)
	if got := m.generation(13*256 - 1); got != 1 {
		t.Errorf("the last page has generation %d, want 1", got)
	}
}

func TestWritersRewriteAllTheirPagesAndNoOthers(t *testing.T) {
	for _, workload := range []string{"churn:64K", "random:64K"} {
		m := boot(t, workload, 8*mib)
		for page := range 16 {
			for m.generation(page) < 10 {
				m.ping()
			}
		}
		m.pause()
		if got := m.generation(16); got != 0 {
			t.Errorf("%s wrote past its end", workload)
		}
	}
}

func TestQuietWorkloadsWriteNothingAndExitOnlyForCommands(t *testing.T) {
	for workload, exitsPerPing := range map[string]int64{"spin": 1, "idle": 2} {
		m := boot(t, workload, 8*mib)
		m.dirty()
		before := m.exits.Load()
		for range 10 {
			m.ping()
		}
		if got := m.exits.Load() - before; got > 10*exitsPerPing+1 {
			t.Errorf("%s made %d exits for 10 pings", workload, got)
		}
		if pages := m.dirty(); len(pages) > 0 {
			t.Errorf("%s wrote %#x", workload, pages)
		}
	}
}

func TestTouchWritesExactlyItsPages(t *testing.T) {
	m := boot(t, "idle", 64*gib)
	last := usableArea(64*gib).pages - 1
	atHole := (holeAddr - usableArea(64*gib).start) / pageSize
	for line, pages := range map[string][]int64{
		"touch 8K":         {0, 1},
		"touch 2B 12287B":  {2, 3},
		"touch 20K 1M 8K":  {256, 258, 260},
		"touch 2049K 2 1M": {512, 768, 1024},
		fmt.Sprintf("touch 8K %dK", (atHole-1)*4): {atHole - 1, atHole},
		fmt.Sprintf("touch 4K %dK", last*4):       {last},
	} {
		m.expect(0, line)
		m.dirty()
		m.expect(0, line)
		var want []uint64
		for _, page := range pages {
			want = append(want, (recordAddr+4*uint64(page))&^(pageSize-1), m.pageAddr(page))
		}
		slices.Sort(want)
		if got, want := m.dirty(), slices.Compact(want); !slices.Equal(got, want) {
			t.Errorf("%s wrote %#x, want %#x", line, got, want)
		}
	}
	if got := m.pageAddr(atHole); got != 4*gib {
		t.Errorf("RAM goes on at %#x", got)
	}
}

func TestEveryWordDependsOnPageAndGeneration(t *testing.T) {
	m := boot(t, "touch:8K", 8*mib)
	words := m.read(m.pageAddr(0), 2*pageSize)
	m.expect(0, "touch 8K")
	seen := map[uint64]bool{0: true}
	for word := range slices.Chunk(append(words, m.read(m.pageAddr(0), 2*pageSize)...), 8) {
		seen[binary.LittleEndian.Uint64(word)] = true
	}
	if want := 1 + 4*pageSize/8; len(seen) != want {
		t.Errorf("%d distinct words, want %d", len(seen), want)
	}
}

func TestVerifyFindsDamage(t *testing.T) {
	// Offsets in the standard XSAVE format.
	const xmm1, ymm2Upper = 160 + 1*16, 576 + 2*16

	m := newMachine(t, "touch:1M", 8*mib, true)
	if cpu.X86.HasAVX {
		// On an emulated host the guest cannot enable AVX by itself.
		check(t, m.cpu.SetXCRs(&kvm.XCRs{Count: 1, XCRs: [16]kvm.XCR{{Value: 7}}}))
	}
	m.resume()
	m.ping()
	old := m.save()
	m.resume()
	m.expect(0, "touch 1M")
	good := m.save()
	page, entry := m.pageAddr(7), recordAddr+7*4

	type damage struct {
		name, command, want string
		do                  func(*state)
	}
	damages := []damage{
		{"a stale page", "verify", fmt.Sprintf("page 7 is wrong: the word at guest-physical address %#x ", page),
			func(s *state) { copy(s.ram[page:][:pageSize], old.ram[page:]) }},
		{"a page's last bit", "verify", "page 255 is wrong", func(s *state) { s.ram[m.pageAddr(256)-1] ^= 0x80 }},
		{"a misplaced page", "verify", "page 7 is wrong", func(s *state) { copy(s.ram[page:][:pageSize], s.ram[page+pageSize:]) }},
		{"a page that was never written", "verify all", "page 1279 is wrong", func(s *state) { s.ram[len(s.ram)-1] = 1 }},
		{"a stale page with its generation", "verify", "the record is stale", func(s *state) {
			copy(s.ram[page:][:pageSize], old.ram[page:])
			copy(s.ram[entry:][:4], old.ram[entry:])
		}},
		{"stale memory", "verify", "the record is stale", func(s *state) { s.ram = old.ram }},
		{"stale general registers", "verify", "R15", func(s *state) { s.regs = old.regs }},
		{"stale vector registers", "verify", "XMM1", func(s *state) { s.xsave = old.xsave }},
		{"a clobbered XMM register", "verify", "XMM1", func(s *state) { s.xsave.Region[xmm1] ^= 1 }},
	}
	if cpu.X86.HasAVX {
		damages = append(damages, damage{"a lost upper half", "verify", "YMM2", func(s *state) { clear(s.xsave.Region[ymm2Upper:][:16]) }})
	}
	for _, d := range damages {
		t.Log(d.name)
		s := *good
		s.ram = bytes.Clone(good.ram)
		d.do(&s)
		m.restore(&s)
		// Writes elsewhere must not hide the damage.
		m.expect(0, "touch 4K")
		wantText(t, m.expect(1, d.command), d.want)
		m.restore(good)
		m.expect(0, d.command)
	}
}

func TestSumTellsStatesApart(t *testing.T) {
	m := boot(t, "idle", 8*mib)
	start := m.save()
	sums := map[string]bool{}
	for _, line := range []string{"verify", "touch 4K", "touch 4K 4K", "touch 8K", "touch 4K"} {
		m.restore(start)
		m.expect(0, line)
		sums[m.expect(0, "sum")] = true
	}
	if len(sums) != 4 {
		t.Errorf("four states have the sums %v", sums)
	}
}

func TestStatsCountSinceTheLastCall(t *testing.T) {
	m := boot(t, "touch:1M", 8*mib)
	m.expect(0, "touch 8K")
	for _, want := range []uint64{258, 0} {
		if gap, written := m.stats(); gap == 0 || written != want {
			t.Errorf("gap %d, %d pages written; want a gap and %d", gap, written, want)
		}
	}
}
