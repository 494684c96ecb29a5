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
	"syscall"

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
	command, err := emuhost.Describe(program, flag.Args()[1:], os.Environ())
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
