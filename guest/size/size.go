// Package size reads and prints amounts of memory and disk as people type them.
// Every unit is binary, and a bare number is MiB.
//
// The package is for ramify's own programs, and makes no promise to others.
package size

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// shifts has the logarithm of each unit that may be typed, in lower case.
var shifts = map[string]uint{
	"b": 0, "": 20,
	"k": 10, "ki": 10, "kb": 10, "kib": 10,
	"m": 20, "mi": 20, "mb": 20, "mib": 20,
	"g": 30, "gi": 30, "gb": 30, "gib": 30,
	"t": 40, "ti": 40, "tb": 40, "tib": 40,
}

// maxText keeps the arithmetic short.
const maxText = 64

var units = [...]string{"B", "KiB", "MiB", "GiB", "TiB"}

// Parse returns the bytes in a size such as "512", "512M", "512 MiB", "2g" or
// "1.5GB", rounded up to a whole byte. The size must be more than zero.
func Parse(s string) (int64, error) {
	n, err := ParseOffset(s)
	if err == nil && n == 0 {
		return 0, fmt.Errorf("size %q is zero: give a size such as 512M", s)
	}
	return n, err
}

// ParseOffset is like [Parse], but accepts zero.
func ParseOffset(s string) (int64, error) {
	if len(s) > maxText {
		return 0, fmt.Errorf("%.20q... is not a size: one has at most %d characters", s, maxText)
	}
	text := strings.ToLower(strings.TrimSpace(s))
	unit := strings.TrimLeft(text, "+-.0123456789")
	shift, isUnit := shifts[strings.TrimSpace(unit)]
	whole, fraction, _ := strings.Cut(strings.TrimSuffix(text, unit), ".")
	// Exact arithmetic: a float64 would round sizes of more than 53 bits.
	n, isNumber := new(big.Int).SetString(whole+fraction, 10)
	if !isUnit || !isNumber || strings.ContainsAny(fraction, "+-") {
		return 0, fmt.Errorf("%q is not a size: give a number and a unit (K, M, G or T), such as 512M or 1.5G", s)
	}
	if n.Sign() < 0 {
		return 0, fmt.Errorf("size %q is negative: give a size such as 512M", s)
	}
	n.Lsh(n, shift)
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil)
	if _, rest := n.QuoRem(n, scale, new(big.Int)); rest.Sign() > 0 {
		n.Add(n, big.NewInt(1))
	}
	if !n.IsInt64() {
		return 0, fmt.Errorf("size %q is too large: a number with no unit counts MiB, and the limit is 2^63 bytes", s)
	}
	return n.Int64(), nil
}

// Format prints n bytes for people, as "512 MiB" or "1.5 GiB": in the largest
// unit that fits, rounded to two decimals. [Parse] reads the result.
func Format(n int64) string {
	value, unit := float64(n), 0
	// From 1023.995 on, the rounded value would print as 1024.
	for ; max(value, -value) >= 1023.995 && unit < len(units)-1; unit++ {
		value /= 1024
	}
	number := strings.TrimRight(strconv.FormatFloat(value, 'f', 2, 64), "0")
	return strings.TrimSuffix(number, ".") + " " + units[unit]
}
