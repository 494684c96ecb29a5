package guest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Program finds one of ramify's programs: beside the running executable, so
// that the versions match, or else on PATH.
func Program(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s is neither beside this program nor on PATH; install all of ramify with `go install github.com/ramify-vmm/ramify/cmd/...@latest`, or from its package", name)
}
