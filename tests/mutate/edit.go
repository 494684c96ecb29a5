package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A mutation breaks one rule in one file.
type mutation struct {
	name  string
	tests tests
	file  string
	edits []edit
}

// An edit changes a source. Each text that it looks for must occur exactly once.
type edit func(source string) (string, error)

func mutate(name string, t tests, file string, edits ...edit) mutation {
	return mutation{name, t, file, edits}
}

func (m mutation) apply(root string) (string, error) {
	data, err := os.ReadFile(filepath.Join(root, m.file))
	source := string(data)
	for _, edit := range m.edits {
		if err == nil {
			source, err = edit(source)
		}
	}
	if err != nil {
		return "", fmt.Errorf("the mutation %q no longer fits %s: %w", m.name, m.file, err)
	}
	return source, nil
}

func once(source, text string) error {
	if n := strings.Count(source, text); n != 1 {
		return fmt.Errorf("%q occurs %d times", text, n)
	}
	return nil
}

func replace(old, new string) edit {
	return func(source string) (string, error) { return strings.Replace(source, old, new, 1), once(source, old) }
}

func remove(text string) edit { return replace(text, "") }

// move puts the line that holds text before the line that holds anchor.
func move(text, anchor string) edit {
	return func(source string) (string, error) {
		for _, wanted := range []string{text, anchor} {
			if err := once(source, wanted); err != nil {
				return "", err
			}
		}
		lines := strings.SplitAfter(source, "\n")
		find := func(wanted string) int {
			return slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, wanted) })
		}
		at := find(text)
		line := lines[at]
		lines = slices.Delete(lines, at, at+1)
		return strings.Join(slices.Insert(lines, find(anchor), line), ""), nil
	}
}
