package workload

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	codeWrong = 1 // verify found a fault
	codeUsage = 2
)

var (
	errNotFound = errors.New("no such command; the workload guest has touch, verify, sum and stats")
	errTimeout  = errors.New("the command timed out")
)

// Exec runs one of the guest's commands: touch, verify, sum or stats. Of cmd it
// uses Args, Timeout, Stdout and Stderr. As with a program, a bad argument or a
// failed check is no error, but an exit code with the reason on Stderr.
func (d *Device) Exec(ctx context.Context, cmd wire.Command) (wire.Result, error) {
	if len(cmd.Args) == 0 {
		return wire.Result{}, fmt.Errorf("%w: no command was given", wire.ErrInvalid)
	}
	usable := usableArea(d.mem.Size())
	word, err := parseCommand(cmd.Args, usable)
	if errors.Is(err, errNotFound) {
		return exit(wire.CodeNotFound, cmd.Stderr, fmt.Sprintf("%q: %v\n", cmd.Args[0], err))
	}
	if err != nil {
		return exit(codeUsage, cmd.Stderr, fmt.Sprintf("%s: %v\n", cmd.Args[0], err))
	}

	if cmd.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, cmd.Timeout, errTimeout)
		defer cancel()
	}
	r, err := d.do(ctx, word)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), errTimeout):
		return wire.Result{Code: wire.CodeTimedOut, TimedOut: true}, nil
	case err != nil:
		return wire.Result{}, err
	case r.status != statusOK:
		return exit(codeWrong, cmd.Stderr, fmt.Sprintf("%s: %s\n", cmd.Args[0], r.fault(usable)))
	default:
		return exit(0, cmd.Stdout, r.output(word.op()))
	}
}

func exit(code int, w io.Writer, text string) (wire.Result, error) {
	if w != nil && text != "" {
		if _, err := io.WriteString(w, text); err != nil {
			return wire.Result{}, fmt.Errorf("write the command's output: %w", err)
		}
	}
	return wire.Result{Code: code}, nil
}

func parseCommand(args []string, usable area) (command, error) {
	name, args := args[0], args[1:]
	switch name {
	case "touch":
		return parseTouch(args, usable)
	case "verify":
		if len(args) == 1 && args[0] == "all" {
			return opVerifyAll, nil
		}
		return withoutArguments(opVerify, args, "verify [all]")
	case "sum":
		return withoutArguments(opSum, args, name)
	case "stats":
		return withoutArguments(opStats, args, name)
	default:
		return 0, errNotFound
	}
}

func withoutArguments(op command, args []string, usage string) (command, error) {
	if len(args) > 0 {
		return 0, fmt.Errorf("usage: %s", usage)
	}
	return op, nil
}

func parseTouch(args []string, usable area) (command, error) {
	if len(args) < 1 || len(args) > 3 {
		return 0, errors.New("usage: touch SIZE [OFFSET [STRIDE]]")
	}
	values := [3]int64{2: pageSize}
	parsers := [3]func(string) (int64, error){size.Parse, size.ParseOffset, size.Parse}
	for i, arg := range args {
		var err error
		if values[i], err = parsers[i](arg); err != nil {
			return 0, err
		}
	}
	length, offset, stride := values[0], values[1], values[2]
	if length > usable.bytes()-offset {
		return 0, fmt.Errorf("%s at offset %s is out of range: this guest can write %s",
			size.Format(length), size.Format(offset), formatExactly(usable.bytes()))
	}
	if stride%pageSize != 0 || stride > maxStride*pageSize {
		return 0, fmt.Errorf("a stride of %s is not possible: give a multiple of 4K up to 1M, such as 8K for every other page", size.Format(stride))
	}
	first, step := offset/pageSize, stride/pageSize
	count := divideUp(divideUp(offset+length, pageSize)-first, step)
	return opTouch | command(step-1)<<strideShift | command(first)<<firstShift | command(count)<<countShift, nil
}

// output is what a command that succeeded prints.
func (r response) output(op command) string {
	switch op {
	case opVerify, opVerifyAll:
		return fmt.Sprintf("ok: %d pages\n", r.values[0])
	case opSum:
		return fmt.Sprintf("%016x\n", r.values[0])
	case opStats:
		return fmt.Sprintf("longest_gap_ticks=%d pages_written=%d\n", r.values[0], r.values[1])
	default:
		return ""
	}
}

// fault explains a status other than statusOK.
func (r response) fault(usable area) string {
	switch r.status {
	case statusBadPage:
		offset := r.values[0] - ramBase
		return fmt.Sprintf("page %d is wrong: the word at guest-physical address %#x holds %#x",
			(offset-uint64(usable.start))/pageSize, physical(offset), r.values[1])
	case statusBadRecord:
		return fmt.Sprintf("the record is stale or a general register is wrong: its checksum is %016x, but R15 holds %016x", r.values[0], r.values[1])
	case statusBadXMM:
		return fmt.Sprintf("a vector register is wrong: the checksum is %016x, but XMM1 holds %016x", r.values[0], r.values[1])
	case statusBadYMM:
		return fmt.Sprintf("a vector register is wrong: the checksum is %016x, but the upper half of YMM2 holds %016x", r.values[0], r.values[1])
	case statusBadCommand:
		return "the guest does not know this command: it comes from another version of ramify"
	default:
		return fmt.Sprintf("the guest responded with the unknown status %d", r.status)
	}
}
