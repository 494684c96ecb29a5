package mcp

import (
	"strings"
	"testing"
)

func TestAnExcerptKeepsBothEndsAndSaysWhatIsCut(t *testing.T) {
	for text, want := range map[string]string{
		"abcdéfg":    "abcdéfg",
		"abcéfgh":    "abcéfgh",
		"abcd12efgh": "abcd\n[2 of 10 bytes were cut here]\nefgh",
		"abcé1efgh":  "abc\uFFFD\n[2 of 10 bytes were cut here]\nefgh",
	} {
		e := &excerpt{limit: 8}
		for piece := range strings.SplitAfterSeq(text, "c") {
			_, _ = e.Write([]byte(piece))
		}
		if e.String() != want {
			t.Errorf("%q becomes %q, want %q", text, e, want)
		}
	}
}
