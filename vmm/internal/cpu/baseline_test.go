package cpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/kvm"
)

// hostWithout is an Intel processor with every feature but these.
func hostWithout(signature, addressBits uint32, absent ...string) []kvm.CPUIDEntry {
	host := []kvm.CPUIDEntry{{EAX: 0x20, EBX: 0x756e6547, EDX: 0x49656e69, ECX: 0x6c65746e}, {Function: 0x8000_0000, EAX: 0x8000_0021}}
	for _, word := range featureWords {
		if last := host[len(host)-1]; last.Function != word.function || last.Index != word.index {
			host = append(host, kvm.CPUIDEntry{Function: word.function, Index: word.index})
		}
		e := &host[len(host)-1]
		*word.in(e) = ^word.mask(absent)
		switch e.Function {
		case 1:
			e.EAX = signature
		case 0x8000_0008:
			e.EAX = addressBits
		}
	}
	for index, place := range [...][2]uint32{2: {256, 576}, 5: {64, 1088}, 6: {512, 1152}, 7: {1024, 1664}, 9: {8, 2688}} {
		if index >= 2 {
			host = append(host, kvm.CPUIDEntry{Function: 0xd, Index: uint32(index), EAX: place[0], EBX: place[1]})
		}
	}
	return host
}

func TestBaselineGivesAMDsCodeCacheSomeWays(t *testing.T) {
	const function = 0x8000_0005
	for given, want := range map[uint32]uint32{0: 2, 32<<24 | 8<<16: 8} {
		host := append(hostWithout(0xa00f11, 48), kvm.CPUIDEntry{Function: function, EDX: given})
		host[0].EBX, host[0].EDX, host[0].ECX = 0x68747541, 0x69746e65, 0x444d4163
		entries, err := baseline("x86-64-v2", host)
		must(t, err)
		if ways := leaf(entries, function, 0).EDX >> 16 & 0xff; ways != want {
			t.Errorf("where the host gives %#x, the guest sees %d ways", given, ways)
		}
	}
}

func TestBaselineIsTheSameOnUnlikeHosts(t *testing.T) {
	newer := hostWithout(0x806f8, 52)
	older := hostWithout(0x306c3, 39, "avx512f", "avx512bw", "sha_ni", "pku", "pkru_state", "arch_capabilities", "nonstop_tsc")
	onNewer, err := baseline("x86-64-v3", newer)
	must(t, err)
	onOlder, err := baseline("x86-64-v3", older)
	must(t, err)
	if !slices.Equal(onNewer, onOlder) || checkFit(onNewer, older) != nil || baselineOf(onNewer) != "x86-64-v3" || baselineOf(newer) != "" {
		t.Errorf("one host gives\n%x\nand the other\n%x", onNewer, onOlder)
	}
	// Intel's manual has these bits for the level's features.
	const fma, movbe, avx, bmi1, avx2, bmi2 = 1 << 12, 1 << 22, 1 << 28, 1 << 3, 1 << 5, 1 << 8
	const smep, erms, invpcid, fsgsbase = 1 << 7, 1 << 9, 1 << 10, 1 << 0
	if area := leaf(onNewer, 0xd, 0); ^leaf(onNewer, 1, 0).ECX&(fma|movbe|avx) != 0 || area.EAX != 7 || area.ECX != 832 ||
		leaf(onNewer, 7, 0).EBX != bmi1|avx2|bmi2|smep|erms|invpcid|fsgsbase {
		t.Errorf("x86-64-v3 is\n%x", onNewer)
	}

	top, err := baseline("x86-64-v4", newer)
	must(t, err)
	_, atBoot := baseline("x86-64-v4", older)
	for want, err := range map[string]error{
		"cannot give a guest x86-64-v4: its processor lacks avx512f, avx512bw;": atBoot,
		"lacks (avx512f, avx512bw)": checkFit(top, older),
		"sha_ni, avx512bw, pku, arch_capabilities, pkru_state, nonstop_tsc, 52 bits of physical address (it has 39)": checkFit(newer, older),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func TestEachFeatureOfALevelHasOneBit(t *testing.T) {
	var known []string
	for _, word := range featureWords {
		names := strings.Fields(word.names)
		if known = append(known, names...); len(names) > 32 {
			t.Errorf("%+v has %d names", word, len(names))
		}
	}
	for _, l := range levels {
		for name := range strings.FieldsSeq(l.features + " " + l.onIntel) {
			if i := slices.Index(known, name); i < 0 || slices.Contains(known[i+1:], name) {
				t.Errorf("%s has the unknown or ambiguous feature %s", l.name, name)
			}
		}
	}
}

func TestBaselinesAreNamedAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{"": "", "Host": "", "x86_64-v3": "x86-64-v3", " X86-64-V2": "x86-64-v2", "v4": "x86-64-v4"} {
		if got, err := ParseBaseline(text); got != want || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	if _, err := ParseBaseline("2"); err == nil || !strings.Contains(err.Error(), "host, x86-64-v2, x86-64-v3, x86-64-v4") {
		t.Errorf("got the error %v", err)
	}
}
