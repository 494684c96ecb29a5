package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/client"
)

const (
	defaultTimeoutSecs, maxTimeoutSecs = 60, 24 * 60 * 60
	// shell prefers bash, which is what models write.
	shell = `[ -x /bin/bash ] && exec /bin/bash -c "$0"; exec /bin/sh -c "$0"`
)

type execOptions struct {
	inVM
	Dir         string `json:"dir,omitempty" jsonschema:"the working directory"`
	TimeoutSecs int    `json:"timeout_secs,omitempty" jsonschema:"when the command and all that it has started are killed; 60 by default"`
}

func (o execOptions) check() error {
	if o.TimeoutSecs < 0 || o.TimeoutSecs > maxTimeoutSecs {
		return fmt.Errorf("timeout_secs must be from 1 to %d", maxTimeoutSecs)
	}
	return nil
}

type execInput struct {
	execOptions
	Command string `json:"command" jsonschema:"a command line for bash, or for sh if the image has no bash"`
	Stdin   string `json:"stdin,omitempty" jsonschema:"the command's input"`
}

type execOutput struct {
	ExitCode    int    `json:"exit_code"`
	Stdout      string `json:"stdout"`
	Stderr      string `json:"stderr"`
	TimedOut    bool   `json:"timed_out,omitempty"`
	OutOfMemory bool   `json:"out_of_memory,omitempty"`
}

// run keeps so many bytes of each stream.
func (s *session) run(ctx context.Context, vm object, in execInput, limit int) (execOutput, error) {
	stdout, stderr := &excerpt{limit: limit}, &excerpt{limit: limit}
	cmd := client.Command{
		Args: []string{"/bin/sh", "-c", shell, in.Command}, Dir: in.Dir, Stdout: stdout, Stderr: stderr,
		Timeout: time.Duration(cmp.Or(in.TimeoutSecs, defaultTimeoutSecs)) * time.Second,
	}
	if in.Stdin != "" {
		cmd.Stdin = strings.NewReader(in.Stdin)
	}
	exit, err := s.Client.Exec(ctx, vm.ref, cmd)
	return execOutput{exit.ExitCode, stdout.String(), stderr.String(), exit.TimedOut, exit.OutOfMemory}, err
}

func (s *session) exec(ctx context.Context, in execInput) (execOutput, error) {
	vm, err := s.find(in.VM, vmKind)
	if err := cmp.Or(err, in.check()); err != nil {
		return execOutput{}, err
	}
	return s.run(ctx, vm, in, maxText/2)
}

type tryInput struct {
	execOptions
	Commands []string `json:"commands" jsonschema:"one command line for each branch"`
}

type attempt struct {
	VM string `json:"vm"`
	execOutput
	// Error says why the command could not be run.
	Error string `json:"error,omitempty"`
}

type tryOutput struct {
	Results []attempt `json:"results" jsonschema:"in the order of the commands"`
}

func (s *session) try(ctx context.Context, in tryInput) (tryOutput, error) {
	if err := in.check(); err != nil || len(in.Commands) == 0 {
		return tryOutput{}, cmp.Or(err, errors.New("give at least one command"))
	}
	children, err := s.branchOf(ctx, in.VM, len(in.Commands))
	results := make([]attempt, len(children))
	var running sync.WaitGroup
	for i, child := range children {
		running.Go(func() {
			out, err := s.run(ctx, child, execInput{execOptions: in.execOptions, Command: in.Commands[i]}, maxText/2/len(children))
			if results[i] = (attempt{VM: child.name, execOutput: out}); err != nil {
				results[i].ExitCode, results[i].Error = -1, err.Error()
			}
		})
	}
	running.Wait()
	return tryOutput{results}, err
}
