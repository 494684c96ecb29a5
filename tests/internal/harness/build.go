package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// BuildForGuest compiles the main package pkg to out, a file or a directory, as a static program.
func BuildForGuest(ctx context.Context, out, pkg string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags=-s", "-o", out, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if text, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, text)
	}
	return nil
}
