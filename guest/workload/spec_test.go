package workload

import (
	"fmt"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"idle": {Idle, 0}, " Spin ": {Spin, 0}, "spin:250M": {Spin, 250 << 20}, "touch:64": {Touch, 64 << 20},
		"CHURN: 1.5 GiB": {Churn, 3 << 29}, "random:1025B": {Random, 1025}, "touch:1T": {Touch, 1 << 40},
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
		if got, err := Parse(want.String()); got != want || err != nil {
			t.Errorf("%v comes back as %v, %v", want, got, err)
		}
	}
	for text, want := range map[string]string{
		"": "unknown workload", "sleep": "choose idle", "churn": "needs a size", "idle:1M": "takes no size",
		"touch:": "not a size", "touch:0": "is zero", "random:-1G": "is negative",
	} {
		_, err := Parse(text)
		wantText(t, fmt.Sprint(err), want)
	}
}

func TestBuildRefuses(t *testing.T) {
	for _, c := range []struct {
		spec   Spec
		memory int64
		want   string
	}{
		{Spec{Churn, 61*mib + 1}, 64 * mib, "leaves it 61 MiB"},
		{Spec{}, 1 * mib, "from 4 MiB to 64 GiB"},
		{Spec{}, 65 * gib, "from 4 MiB to 64 GiB"},
		{Spec{}, 8*mib + 1, "whole pages"},
		{Spec{Churn, 0}, 8 * mib, "no workload"},
		{Spec{Idle, 1}, 8 * mib, "no workload"},
		{Spec{9, 1}, 8 * mib, "no workload"},
	} {
		_, err := Build(c.spec, c.memory)
		wantText(t, fmt.Sprint(err), c.want)
	}
}
