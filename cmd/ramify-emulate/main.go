// Command ramify-emulate runs a program that embeds package vmm where its guests
// can run: directly if this machine's KVM runs Linux, and otherwise on the
// emulated host.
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
	"syscall"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/vmm/doctor"
	"github.com/ramify-vmm/ramify/vmm/emuhost"
)

const usage = `Usage: ramify-emulate [-image NAME]... [-file PATH]... PROGRAM [ARGUMENT...]

Run a program that embeds package vmm: directly if this machine's KVM runs Linux,
and otherwise on the emulated host. RAMIFY_HOST chooses as it does for ramify.
Exit with the program's code, or with 125 if it cannot be run.

  go run -exec ramify-emulate .
  go test -exec 'ramify-emulate -image python -file corpus' ./...

`

const (
	codeFailure     = 125
	codeInterrupted = 130
)

func main() {
	code, err := run()
	if errors.Is(err, context.Canceled) {
		code = codeInterrupted
	} else if err != nil {
		say(err.Error())
		code = codeFailure
	}
	os.Exit(code)
}

func say(line string) { fmt.Fprintln(os.Stderr, "ramify-emulate:", line) }

func run() (int, error) {
	if emuhost.IsInit() {
		return 0, emuhost.Init()
	}
	var images, files []string
	flag.Func("image", "bring the built-in image of this `name` for guest.Open (default busybox)", appendTo(&images))
	flag.Func("file", "bring the file or folder at this `path`; nothing is copied back", appendTo(&files))
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() == 0 {
		flag.Usage()
		return codeFailure, nil
	}
	program, err := exec.LookPath(flag.Arg(0))
	if err != nil {
		return 0, err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	host, why, err := doctor.Choose(ctx, os.Getenv("RAMIFY_HOST"))
	if err != nil {
		return 0, err
	}
	if host == doctor.KVM {
		return 0, fmt.Errorf("run %s: %w", program, syscall.Exec(program, flag.Args(), os.Environ()))
	}
	say("using the emulated host: " + why)
	code, err := emulate(ctx, program, images, files)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return code, err
}

func emulate(ctx context.Context, program string, images, files []string) (int, error) {
	environment := os.Environ()
	if os.Getenv(guest.DirVariable) == "" {
		dir, err := os.MkdirTemp("", "ramify-guest-")
		if err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if len(images) == 0 {
			images = []string{"busybox"}
		}
		if err := guest.Save(ctx, dir, images, say); err != nil {
			return 0, err
		}
		environment = append(environment, guest.DirVariable+"="+dir)
	}
	command, err := emuhost.Describe(program, flag.Args()[1:], environment)
	if err != nil {
		return 0, err
	}
	for _, file := range files {
		path, err := filepath.Abs(file)
		if err != nil {
			return 0, err
		}
		command.Files = append(command.Files, path)
	}
	return emuhost.Run(ctx, command)
}

func appendTo(list *[]string) func(string) error {
	return func(text string) error {
		*list = append(*list, text)
		return nil
	}
}
