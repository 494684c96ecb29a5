package main

import (
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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

var testName = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz|Example)\w*)\(`)

// A test that is renamed would otherwise drop out of a pattern unnoticed.
func TestEveryPatternStillSelectsATest(t *testing.T) {
	names := map[string][]string{} // by package
	for _, m := range mutations {
		pkg := m.tests.pkg
		if names[pkg] == nil {
			names[pkg] = testsOf(t, pkg)
		}
		topLevel, _, _ := strings.Cut(m.tests.pattern, "/")
		for alternative := range strings.SplitSeq(topLevel, "|") {
			if !slices.ContainsFunc(names[pkg], regexp.MustCompile(alternative).MatchString) {
				t.Errorf("%s: no test of %s matches %q", m.name, pkg, alternative)
			}
		}
	}
}

func testsOf(t *testing.T, pkg string) (names []string) {
	files, _ := filepath.Glob(filepath.Join("../..", pkg, "*_test.go")) // the pattern is valid
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range testName.FindAllStringSubmatch(string(source), -1) {
			names = append(names, match[1])
		}
	}
	return names
}
