package size_test

import (
	"math"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"512": 512 << 20, "512M": 512 << 20, "512MiB": 512 << 20, " 512 mb\n": 512 << 20, "512Mi": 512 << 20,
		"2g": 2 << 30, "1.5GB": 3 << 29, ".5G": 1 << 29, "1.": 1 << 20, "+4k": 4096, "1T": 1 << 40,
		"010": 10 << 20, "100B": 100, "0.1K": 103, "9223372036854775807b": math.MaxInt64,
	} {
		if got, err := size.Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for want, texts := range map[string][]string{
		"is zero":       {"0", "0.0G", "-0"},
		"is negative":   {"-1", "-0.5G"},
		"is too large":  {"8388608T", "9223372036854775808B", "99999999999999999999999"},
		"is not a size": {"", " ", "G", ".", "1X", "1iB", "1e3", "0x10", "1,5G", "1.2.3", "1 2", "-", "+-1", "1-2", ".+5", "NaN", "1GG"},
	} {
		for _, text := range texts {
			if got, err := size.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("Parse(%q) = %d, %v; want an error with %q", text, got, err, want)
			}
		}
	}
}

func TestAnOffsetMayBeZero(t *testing.T) {
	if got, err := size.ParseOffset("0"); got != 0 || err != nil {
		t.Errorf("ParseOffset(0) = %d, %v", got, err)
	}
}

func TestFormat(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 100: "100 B", 1023: "1023 B", 4096: "4 KiB", 500 << 20: "500 MiB", 3 << 29: "1.5 GiB",
		1<<30 - 1: "1 GiB", 1234567: "1.18 MiB", 2048 << 40: "2048 TiB", -2048: "-2 KiB",
	} {
		if got := size.Format(n); got != want {
			t.Errorf("Format(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestASizeHasAtMost64Characters(t *testing.T) {
	capped.Guard(t)
	longest := strings.Repeat("0", 63) + "1"
	if got, err := size.Parse(longest); got != 1<<20 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
	if _, err := size.Parse("0" + longest); err == nil || !strings.Contains(err.Error(), "at most 64") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"512", " 1.5 GiB", ".001k", "-0", "9223372036854775807b", "8388607.99T"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, err := size.Parse(text)
		if err != nil {
			return
		}
		// Format rounds to two decimals, which can pass the largest size.
		again, err := size.Parse(size.Format(n / 2))
		if n <= 0 || n > 1 && (err != nil || math.Abs(float64(again)/float64(n/2)-1) > 0.01) {
			t.Errorf("%q is %d, and half of that reads back as %d, %v", text, n, again, err)
		}
	})
}
