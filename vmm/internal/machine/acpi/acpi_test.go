package acpi

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
)

const testBase = 0xe0000

var le = binary.LittleEndian

func testMachine(cpus int) Machine {
	return Machine{
		CPUs: cpus, SerialGSI: 16, GenIDAddr: 0xff000, GenIDGSI: 17,
		Virtio: []Virtio{{0xd000_0000, 0x1000, 18, false}, {0xd000_1000, 0x1000, 19, true}},
	}
}

func sumsToZero(b []byte) bool {
	sum := 0
	for _, x := range b {
		sum += int(x)
	}
	return sum%256 == 0
}

// walk finds the tables as a guest does, by the offsets in the specification.
func walk(t *testing.T, m Machine) map[string][]byte {
	t.Helper()
	image := Tables(testBase, m)
	if string(image[:8]) != "RSD PTR " || image[15] != 2 || !sumsToZero(image[:20]) || !sumsToZero(image[:le.Uint32(image[20:])]) {
		t.Fatalf("bad RSDP: % x", image[:36])
	}
	tables := map[string][]byte{}
	follow := func(pointer []byte) []byte {
		table := image[le.Uint64(pointer)-testBase:]
		table = table[:le.Uint32(table[4:])]
		if !sumsToZero(table) {
			t.Errorf("%s has a bad checksum", table[:4])
		}
		tables[string(table[:4])] = table
		return table
	}
	for entries := follow(image[24:])[36:]; len(entries) > 0; entries = entries[8:] {
		follow(entries)
	}
	follow(tables["FACP"][140:])
	return tables
}

func unhex(t *testing.T, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestFADT(t *testing.T) {
	fadt := walk(t, testMachine(1))["FACP"]
	if len(fadt) != 276 {
		t.Fatalf("the FADT has %d bytes, want 276", len(fadt))
	}
	for _, field := range []struct {
		name   string
		offset int
		want   string
	}{
		{"IAPC_BOOT_ARCH", 109, "2400"},
		{"Flags", 112, "30041000"},
		{"RESET_REG and RESET_VALUE", 116, "01080001 0206000000000000 01"},
		{"SLEEP_CONTROL_REG", 244, "01080001 0006000000000000"},
		{"SLEEP_STATUS_REG", 256, "01080001 0106000000000000"},
	} {
		want := unhex(t, field.want)
		if got := fadt[field.offset:][:len(want)]; !bytes.Equal(got, want) {
			t.Errorf("%s = % x, want % x", field.name, got, want)
		}
	}
}

func TestMADTListsEveryCPU(t *testing.T) {
	for _, cpus := range []int{1, 2, MaxCPUs} {
		want := unhex(t, "0000e0fe 00000000")
		for id := range byte(cpus) {
			want = append(want, 0, 8, id, id, 1, 0, 0, 0)
		}
		want = append(want, unhex(t, "010c0000 0000c0fe 00000000")...)
		if got := walk(t, testMachine(cpus))["APIC"][36:]; !bytes.Equal(got, want) {
			t.Errorf("with %d CPUs the MADT is\n% x, want\n% x", cpus, got, want)
		}
	}
}

func TestDSDT(t *testing.T) {
	dsdt := walk(t, testMachine(1))["DSDT"]
	for _, term := range []struct{ what, name, rest string }{
		{"power-off", "_S5_", "12 05 02 0a05 00"},
		{"COM1", "_CRS", "11 16 0a13 4701f803f8030108 890600 01 01 10000000 7900"},
		{"the first virtio device", "_CRS", "11 1a 0a17 86090001 000000d0 00100000 890600 01 01 12000000 7900"},
		{"an edge-triggered one", "_CRS", "11 1a 0a17 86090001 001000d0 00100000 890600 03 01 13000000 7900"},
		{"VMGenID's address", "ADDR", "12 08 02 0c00f00f00 00"},
		{"VMGenID's edge", "_CRS", "11 0e 0a0b 890600 03 01 11000000 7900"},
		{"VMGenID's notification", "_EVT", "01 86 5647454e 0a80"},
	} {
		if !bytes.Contains(dsdt, append([]byte(term.name), unhex(t, term.rest)...)) {
			t.Errorf("the DSDT lacks %s", term.what)
		}
	}
	for id, want := range map[string]int{"PNP0501": 1, "LNRO0005": 2, "VMGENCTR": 1, "ACPI0013": 1} {
		if got := bytes.Count(dsdt, []byte("_HID\x0d"+id+"\x00")); got != want {
			t.Errorf("%d devices are %s, want %d", got, id, want)
		}
	}
}

func TestEncodingsAtTheirBoundaries(t *testing.T) {
	for n, want := range map[int]string{0: "01", 62: "3f", 63: "4104", 4093: "4fff", 4094: "810001", 1<<20 - 3: "c1000001"} {
		if got := hex.EncodeToString(pkgLength(n)); got != want {
			t.Errorf("pkgLength(%d) = %s, want %s", n, got, want)
		}
	}
	for n, want := range map[uint64]string{1: "01", 255: "0aff", 256: "0b0001", 1 << 16: "0c00000100", 1 << 32: "0e0000000001000000"} {
		if got := hex.EncodeToString(integer(n)); got != want {
			t.Errorf("integer(%d) = %s, want %s", n, got, want)
		}
	}
}
