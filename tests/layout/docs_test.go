package layout

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

var (
	citedTest   = regexp.MustCompile("`((?:Test|Fuzz)[A-Z]\\w+)")
	definedTest = regexp.MustCompile(`(?ms)^func ((?:Test|Fuzz)\w+)([^\n]*}$|.*?^})`)
	localLink   = regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func pages(t *testing.T) []string {
	t.Helper()
	var found []string
	err := filepath.WalkDir(root+"/docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			found = append(found, path)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found no page: %v", err)
	}
	return append(found, root+"/README.md", root+"/CONTRIBUTING.md", root+"/CHANGELOG.md")
}

// bodies returns the source of every test and fuzz target, by its name.
func bodies(t *testing.T) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			for _, match := range definedTest.FindAllStringSubmatch(read(t, path), -1) {
				found[match[1]] = append(found[match[1]], match[2])
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestEveryTestThatTheManualNamesExists(t *testing.T) {
	defined := bodies(t)
	for _, page := range pages(t) {
		for _, match := range citedTest.FindAllStringSubmatch(read(t, page), -1) {
			if defined[match[1]] == nil {
				t.Errorf("%s names %s, which does not exist", page, match[1])
			}
		}
	}
}

func TestEveryLimitIsTriedUnderACap(t *testing.T) {
	cited := citedTest.FindAllStringSubmatch(read(t, root+"/docs/reference/limits.md"), -1)
	if len(cited) == 0 {
		t.Fatal("the table of limits names no test")
	}
	defined := bodies(t)
	for _, match := range cited {
		for _, body := range defined[match[1]] {
			if !strings.Contains(body, "capped.") {
				t.Errorf("%s tries a limit, so start it with capped.Guard(t)", match[1])
			}
		}
	}
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, link := range localLink.FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(read(t, target), anchor) {
				t.Errorf("%s has the dead link %s", page, link[0][1:])
			}
		}
	}
}

func hasAnchor(page, anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
