package main

import (
	"go/parser"
	"go/token"
	"os"
	"testing"
)

// The full run is long. This keeps the list in step with the code meanwhile.
func TestEveryMutationStillFits(t *testing.T) {
	for _, m := range mutations {
		source, err := m.apply("../..")
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), m.file, source, 0)
		}
		if original, _ := os.ReadFile("../../" + m.file); err != nil || source == string(original) {
			t.Errorf("%s changes nothing, or fails: %v", m.name, err)
		}
	}
}
