// Emuexec runs a Go test binary where its guests can run: directly if this machine's KVM will do, and otherwise on the
// emulated host.
//
//	go test -exec emuexec -tags linuxguest ./vmm/    # tests that boot Linux
//	go test -exec 'emuexec -need ring3' ./kvm/       # tests that need any KVM
//	emuexec -probe                                   # prints what this machine's KVM runs: linux, ring3 or none
//
// RAMIFY_HOST=emulated chooses the emulated host on any machine. There the binary finds its package's testdata, the RAMIFY_
// variables, the files that the RAMIFY_TEST_ ones name, and ramify's programs on PATH. Files that it writes, such as
// profiles, are lost. Emuexec exits with the binary's code, or with 125 if it fails itself.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/vmm/doctor"
	"github.com/ramify-vmm/ramify/vmm/emuhost"
)

const exitFailure = 125

var needs = map[string]doctor.Level{"linux": doctor.Linux, "ring3": doctor.Ring3}

func main() {
	code, err := run()
	if err != nil {
		say(err.Error())
		code = exitFailure
	}
	os.Exit(code)
}

func say(line string) { fmt.Fprintln(os.Stderr, "emuexec:", line) }

func run() (int, error) {
	if emuhost.IsInit() {
		return 0, emuhost.Init()
	}
	probe := flag.Bool("probe", false, "print what this machine's KVM runs: linux, ring3 or none")
	need := flag.String("need", "linux", "what the tests need KVM to run: linux or ring3")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	have := doctor.Probe(ctx).Level
	if *probe {
		fmt.Println(levelName(have))
		return 0, nil
	}
	level, ok := needs[*need]
	if !ok || flag.NArg() == 0 {
		return 0, errors.New("usage: emuexec [-need linux|ring3] PROGRAM [ARGUMENT...], or emuexec -probe")
	}
	program, err := exec.LookPath(flag.Arg(0))
	if err != nil {
		return 0, err
	}
	if level == doctor.Linux {
		provideGuestFiles(ctx)
	}
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if have >= level && os.Getenv("RAMIFY_HOST") != doctor.Emulated {
		return 0, fmt.Errorf("run %s: %w", program, syscall.Exec(program, flag.Args(), os.Environ()))
	}
	command, err := describe(program, flag.Args()[1:], os.Environ())
	if err != nil {
		return 0, err
	}
	return emuhost.Run(ctx, command)
}

func levelName(level doctor.Level) string {
	for name, l := range needs {
		if l == level {
			return name
		}
	}
	return "none"
}

// describe gathers what a test binary expects around it.
func describe(program string, args, environment []string) (emuhost.Command, error) {
	c := emuhost.Command{Args: args, Stdout: os.Stdout, Stderr: os.Stderr}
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
		case strings.HasPrefix(name, "RAMIFY_TEST_"):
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
