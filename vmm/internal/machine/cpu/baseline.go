package cpu

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/kvm"
)

const (
	// baselineAddressBits is what desktop processors have had since Haswell, and
	// enough for the largest machine. 48 is for virtual addresses.
	baselineAddressBits = 48<<8 | 39

	brandPrefix = "ramify "
	brandLeaf   = 0x8000_0002
)

// A level is one of the x86-64 psABI's, with the system features that every
// processor of that level has. It includes the levels before it.
type level struct {
	name     string
	features string
	// onIntel is what only Intel's all have, and no program needs. A guest never changes
	// its vendor. It goes without what its host has turned off, as Linux does with pcid on
	// Alder Lake and Raptor Lake under older microcode.
	onIntel string
	// signatures are the family and model of each vendor's first such server. A
	// guest picks its workarounds by them, so they must not be the first host's.
	signatures map[string]uint32
}

var levels = []level{
	{
		name: "x86-64-v2",
		features: "fpu de pse tsc msr pae cx8 apic sep mtrr pge cmov pat pse36 clflush mmx fxsr sse sse2 ht syscall nx lm rdtscp " +
			"x2apic tsc_deadline_timer hypervisor cx16 lahf_lm popcnt sse3 sse4_1 sse4_2 ssse3",
		signatures: map[string]uint32{intel: 0x106a3, amd: 0x600f12}, // Nehalem, Bulldozer
	},
	{
		name:       "x86-64-v3",
		features:   "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave x87_state sse_state avx_state xsaveopt aes pclmulqdq fsgsbase smep",
		onIntel:    "pcid invpcid erms",
		signatures: map[string]uint32{intel: 0x306c4, amd: 0x800f12}, // Haswell, Zen
	},
	{
		name: "x86-64-v4",
		features: "avx512f avx512bw avx512cd avx512dq avx512vl avx512_mask_state avx512_upper_state avx512_high_state " +
			"adx rdrand rdseed smap 3dnowprefetch",
		signatures: map[string]uint32{intel: 0x50654, amd: 0xa10f10}, // Skylake, Zen 4
	},
}

// baselineMSRs are all the state that a baseline's features put in MSRs, beside
// the MTRRs and the clock.
var baselineMSRs = []msrRange{
	{msrMicrocode, msrMicrocode}, // its revision must not seem to change
	{msrPlatformInfo, msrPlatformInfo},
	{0x140, 0x140}, // CPUID faulting, which KVM emulates everywhere
	{0x174, 0x176}, // SYSENTER
	{msrMiscEnable, msrMiscEnable},
	{0x277, 0x277},             // PAT
	{0x4b56_4d01, 0x4b56_4d01}, // kvmclock
	{0xc000_0081, 0xc000_0084}, // SYSCALL
	{0xc000_0102, 0xc000_0103}, // SWAPGS, RDTSCP
}

// ParseBaseline returns the usual spelling of a baseline's name. That of the
// host's own processor is empty.
func ParseBaseline(text string) (string, error) {
	name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "_", "-")
	if name == "" || name == "host" {
		return "", nil
	}
	names := []string{"host"}
	for _, l := range levels {
		if name == l.name || "x86-64-"+name == l.name {
			return l.name, nil
		}
		names = append(names, l.name)
	}
	return "", fmt.Errorf("there is no CPU %.40q: choose one of %s", text, strings.Join(names, ", "))
}

// baseline returns the CPUID of a level. It is built up from nothing, so that no
// feature of a later processor can slip in. From the host it takes the vendor,
// the sizes of the caches, KVM's own leaves and the layout of the XSAVE area.
func baseline(name string, host []kvm.CPUIDEntry) ([]kvm.CPUIDEntry, error) {
	var features featureSet
	var model uint32
	for _, l := range levels {
		features = features.with(named(l.features))
		if vendor(host) == intel {
			features = features.with(named(l.onIntel).common(featuresOf(host)))
		}
		if model = cmp.Or(l.signatures[vendor(host)], signature(host)); l.name == name {
			break
		}
	}
	const cacheLine, indexed = 64 / 8 << 8, kvm.CPUIDSignificantIndex
	basic, extended := leaf(host, 0, 0), leaf(host, extendedLeaves, 0)
	basic.EAX, extended.EAX = 0xd, 0x8000_0008
	entries := append(brand(brandPrefix+name), basic, extended,
		kvm.CPUIDEntry{Function: 1, EAX: model, EBX: cacheLine},
		kvm.CPUIDEntry{Function: 6, EAX: steadyAPICTimer},
		kvm.CPUIDEntry{Function: 7, Flags: indexed},
		kvm.CPUIDEntry{Function: 0xb, Flags: indexed},
		kvm.CPUIDEntry{Function: xsaveLeaf, Flags: indexed},
		kvm.CPUIDEntry{Function: xsaveLeaf, Index: 1, Flags: indexed},
		kvm.CPUIDEntry{Function: 0x8000_0001},
		firstCaches(host),
		kvm.CPUIDEntry{Function: 0x8000_0008, EAX: baselineAddressBits},
	)
	features.addTo(entries)
	for _, e := range host {
		if e.Function == xsaveLeaf && e.Index >= 2 || slices.Contains([]uint32{2, 4, paravirtualLeaf - 1, paravirtualLeaf, 0x8000_0006}, e.Function) {
			entries = append(entries, e)
		}
	}
	if missing := lacking(entries, host, featuresOf(host)); len(missing) > 0 {
		return nil, fmt.Errorf("this host cannot give a guest %s: its processor lacks %s; choose a lower level, or host", name, strings.Join(missing, ", "))
	}
	return sizeXSave(entries), nil
}

func brand(text string) (entries []kvm.CPUIDEntry) {
	var raw [48]byte
	copy(raw[:], text)
	for i := range uint32(3) {
		word := func(n uint32) uint32 { return binary.LittleEndian.Uint32(raw[16*i+4*n:]) }
		entries = append(entries, kvm.CPUIDEntry{Function: brandLeaf + i, EAX: word(0), EBX: word(1), ECX: word(2), EDX: word(3)})
	}
	return entries
}

// baselineOf returns the name that a guest's brand string has, if any.
func baselineOf(entries []kvm.CPUIDEntry) string {
	for _, l := range levels {
		if !slices.ContainsFunc(brand(brandPrefix+l.name), func(e kvm.CPUIDEntry) bool { return e != leaf(entries, e.Function, 0) }) {
			return l.name
		}
	}
	return ""
}

// Shape returns the number of vCPUs and the name of their baseline, if any.
func (s *State) Shape() (count int, baseline string) {
	return len(s.vcpus), baselineOf(s.vcpus[0].cpuid)
}

// maskXSave drops the components that the guest was not offered. Older kernels
// save the host's, such as its protection keys, and another host would refuse them.
func maskXSave(area kvm.XSave, cpuid []kvm.CPUIDEntry) *kvm.XSave {
	const header, legacy = 512, 0b11
	present := binary.LittleEndian.Uint64(area.Region[header:])
	binary.LittleEndian.PutUint64(area.Region[header:], present&uint64(leaf(cpuid, xsaveLeaf, 0).EAX|legacy))
	return &area
}

// An Offer is what guests can have of a host's processor.
type Offer struct {
	Vendor string
	// Features is equal for hosts that show the same to a guest with no baseline.
	Features  string
	Baselines []string
}

// Offered is empty for a host that cannot say.
func Offered(system *kvm.System) (o Offer) {
	r, err := readReport(system)
	if err != nil {
		return o
	}
	if own, err := r.model(""); err == nil {
		o.Vendor, o.Features = vendor(own), fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, vendor(own), featuresOf(own))))
	}
	for _, l := range levels {
		if _, lacking := r.model(l.name); lacking == nil {
			o.Baselines = append(o.Baselines, l.name)
		}
	}
	return o
}
