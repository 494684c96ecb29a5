package bench

import (
	"context"
	_ "embed" // for the source
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

const emptyVMTime = "time for each empty Go program that makes an empty VM"

//go:embed internal/emptyvm/main.go
var emptyVMSource []byte

// buildEmptyVM returns the program's path.
func buildEmptyVM(ctx context.Context, dir string) (string, error) {
	source, program := filepath.Join(dir, "emptyvm.go"), filepath.Join(dir, "emptyvm")
	if err := os.WriteFile(source, emptyVMSource, 0o644); err != nil {
		return "", err
	}
	_, err := commandLine{path: "go", env: append(os.Environ(), "CGO_ENABLED=0")}.run(ctx, "build", "-o", program, source)
	return program, err
}

// startEmptyVMs returns the time until n of them have their VMs. They are started on all processors, as children are.
func startEmptyVMs(ctx context.Context, program string, n int) (time.Duration, error) {
	input, hold, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	started := make([]*exec.Cmd, n)
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	took, err := timed(func() error {
		for i := range started {
			group.Go(func() error {
				started[i] = exec.CommandContext(ctx, program)
				started[i].Stdin = input
				out, err := started[i].StdoutPipe()
				if err == nil {
					err = started[i].Start()
				}
				if err == nil {
					_, err = io.ReadFull(out, make([]byte, 1))
				}
				return err
			})
		}
		return group.Wait()
	})
	err = errors.Join(err, hold.Close(), input.Close())
	for _, cmd := range started {
		err = errors.Join(err, cmd.Wait())
	}
	return took, err
}
