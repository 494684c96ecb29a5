package interpreter

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestOnlyAnExecutionsOwnLinesAreCopied(t *testing.T) {
	long := strings.Repeat("ID ", 100_000)
	for kernel, want := range map[string]string{
		"rest of a line\nOTHER " + long + "\nOTHER\nID a\nID " + long + "\nID\nID late\n": "a\n" + long + "\n",
		"ID a\nID cut": "a\n",
	} {
		var out strings.Builder
		err := copyExecution(&out, strings.NewReader(kernel), "ID")
		if out.String() != want || errors.Is(err, io.EOF) == strings.HasSuffix(kernel, "\n") {
			t.Errorf("%.30q: got %.30q, %v", kernel, &out, err)
		}
	}
}
