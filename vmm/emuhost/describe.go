package emuhost

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/ramify-vmm/ramify/guest"
)

// Describe gathers what a Go program or test expects around it: the working folder's name and its testdata, the RAMIFY_
// variables and those of Go's runtime, the files that the RAMIFY_TEST_ ones and RAMIFY_GUEST_DIR name, and ramify's programs.
func Describe(program string, args, environment []string) (Command, error) {
	c := Command{Args: args, Stdout: os.Stdout, Stderr: os.Stderr}
	var err error
	if c.Dir, err = os.Getwd(); err != nil {
		return c, err
	}
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(c.Dir, path)
	}
	include := func(path string) {
		if _, err := os.Stat(path); err == nil {
			c.Files = append(c.Files, absolute(path))
		}
	}
	c.Path = absolute(program)
	include("testdata")
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		switch {
		case name == "RAMIFY_HOST", name == "RAMIFY_HOME": // these speak of the real host
		case strings.HasPrefix(name, "RAMIFY_TEST_"), name == guest.DirVariable:
			include(value)
			fallthrough
		case strings.HasPrefix(name, "RAMIFY_"), name == "GODEBUG", name == "GOTRACEBACK", name == "GORACE":
			c.Env = append(c.Env, variable)
		}
	}
	// The host brings ramify-worker along by itself.
	for _, name := range []string{"ramify", "ramify-agent"} {
		if tool, err := guest.Program(name); err == nil {
			c.Tools = append(c.Tools, absolute(tool))
		}
	}
	return c, nil
}
