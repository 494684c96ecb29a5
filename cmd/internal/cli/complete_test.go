package cli_test

import (
	"os"
	"strings"
	"testing"
)

func completions(t *testing.T, line string) string {
	t.Helper()
	var out, errs strings.Builder
	if code := run(t.Context(), strings.Split("__complete "+line, " "), strings.NewReader(""), &out, &errs); code != 0 {
		t.Fatalf("%q: exit code %d: %s", line, code, &errs)
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

// The last word of a completion is :4 where the shell must not offer files, and :0 where it should.
func TestNamesAreCompleted(t *testing.T) {
	for line, want := range map[string]string{
		"exec w":           "web worker :4",
		"exec web -- ":     ":4",
		"rm web ":          "db worker :4",
		"rollback web ":    "t1 :4",
		"resume ":          "t1 :4",
		"snapshot verify ": "t1 :4",
		"boot ":            "base busybox mine python :4",
		"image rm ":        "mine :4",
		"image import ":    ":0",
		"run --from ":      "t1 :4",
		"exec -l j":        "job=ci :4",
		"port w":           "web worker :4",
		"pool rm ":         "warm :4",
		"pool create ":     ":4",
	} {
		t.Run(line, func(t *testing.T) {
			fakeDaemon(t, map[string]string{
				"GET /v1/sandboxes": `[{"name":"web"},{"name":"worker"},{"name":"db","labels":{"job":"ci"}},{"name":"w\nx"},{"name":"w\u202e"}]`,
				"GET /v1/snapshots": `[{"tag":"t1"}]`,
				"GET /v1/images":    `[{"name":"mine"}]`,
				"GET /v1/pools":     `[{"name":"warm"}]`,
			})
			if got := completions(t, line); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestCompletionStartsNoDaemon(t *testing.T) {
	home := t.TempDir()
	t.Setenv("RAMIFY_HOME", home)
	t.Setenv("RAMIFY_URL", "")
	if got := completions(t, "exec ") + " " + completions(t, "boot p"); got != ":4 python :4" {
		t.Errorf("got %q", got)
	}
	if left, err := os.ReadDir(home); len(left) > 0 || err != nil {
		t.Errorf("the home holds %v, %v", left, err)
	}
}
