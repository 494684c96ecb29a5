package cli

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestThePluginAsksInTheNamespaceThatWasGiven(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	if err := os.WriteFile(bin+"/kubectl", []byte("#!/bin/sh\necho \"$*\" >&2; exit 1\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"-n prod exec web ls":         "--namespace=prod",
		"exec web -n prod -- ls":      "--namespace=prod",
		"exec web -it -n prod":        "--namespace=prod",
		"exec web -w /src -n prod ls": "--namespace=prod",
		"exec web head -n 1 -- file":  "--output=name",
	} {
		var stderr strings.Builder
		p := plugin{New(nil, nil, io.Discard, &stderr), pflag.NewFlagSet("kubectl", pflag.ContinueOnError)}
		if p.app.Run(t.Context(), p.root(), strings.Fields(line)); !strings.HasSuffix(stderr.String(), want+"\n") {
			t.Errorf("%s: got %q, want kubectl's last argument to be %s", line, &stderr, want)
		}
	}
}
