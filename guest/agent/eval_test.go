package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/tests/capped"
)

func (g *guest) expectEval(code string, want wire.Evaluation) {
	g.t.Helper()
	got, err := g.Eval(g.t.Context(), code)
	if err != nil || got.Code != want.Code || got.Value != want.Value || !strings.Contains(got.Error, want.Error) {
		g.t.Errorf("%s: got %+v, %v; want %+v", code, got, err, want)
	}
}

func TestEval(t *testing.T) {
	g := newGuest(t)
	g.expectEval(" 6 * 7\n", wire.Evaluation{Value: "42"})
	g.expectEval("x = '\u00e9'", wire.Evaluation{Value: "None"})
	g.expectEval("import os\nprint('noise' * 99999); os.system('cat; echo noise'); x * 2", wire.Evaluation{Value: "'\u00e9\u00e9'"})
	g.expectEval("1 / 0", wire.Evaluation{Code: 1, Error: "ZeroDivisionError: division by zero"})
	g.expectEval("1 +", wire.Evaluation{Code: 1, Error: "SyntaxError"})
	g.expectEval("raise SystemExit", wire.Evaluation{Code: 1, Error: "SystemExit"})
	g.expectEval("os._exit(9)", wire.Evaluation{Code: 9, Error: "Python ended"})
	g.expectEval("x", wire.Evaluation{Code: 1, Error: "NameError"})
}

func TestAValueIsWholeUpToItsLimit(t *testing.T) {
	capped.Guard(t)
	g, letters := newGuest(t), maxResponse-len("''")
	g.expectEval(fmt.Sprint("'a' * ", letters), wire.Evaluation{Value: "'" + strings.Repeat("a", letters) + "'"})
	g.expectEval(fmt.Sprint("'a' * ", letters+1), wire.Evaluation{Code: 1, Error: "limit"})
}

func TestEvalWithoutPython(t *testing.T) {
	g := newGuest(t)
	g.agent.python.program = "no-such-python"
	g.expectEval("1", wire.Evaluation{Code: 127, Error: "no python3"})
}

func TestPingTellsOfTheWarmInterpreter(t *testing.T) {
	g, dir := newGuest(t), t.TempDir()
	g.agent.python.program = dir + "/python"
	must(t, os.WriteFile(dir+"/numpy.py", []byte("__version__ = '0.stub'"), 0o644),
		os.WriteFile(dir+"/python", []byte("#!/bin/sh\nPYTHONPATH=${0%/*} exec python3 \"$@\""), 0o755))
	want := wire.Info{PID: os.Getpid(), Language: "go", Capabilities: []wire.Capability{wire.CanStop, wire.CanCheckpoint, wire.CanEntrypoint, wire.CanTrees, wire.CanMount, wire.CanProcesses, wire.CanPlaces, wire.CanUsage}}
	if got, err := g.Ping(t.Context()); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("cold: got %+v, %v", got, err)
	}
	g.expectEval("np is numpy", wire.Evaluation{Value: "True"})
	want.Warm, want.NumPy = true, "0.stub"
	if got, err := g.Ping(t.Context()); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("warm: got %+v, %v", got, err)
	}
}

func TestCancelledEvalFreesTheInterpreter(t *testing.T) {
	for _, prelude := range []string{"", "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"} {
		g, started := newGuest(t), newFIFO(t)
		ctx, cancel := context.WithCancel(t.Context())
		failed := make(chan error)
		go func() {
			_, err := g.Eval(ctx, fmt.Sprintf("%s\nimport time; open(%q, 'w').close()\nwhile True: time.sleep(0.01)", prelude, started))
			failed <- err
		}()
		expectFile(t, string(started), "")
		cancel()
		if err := <-failed; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want a cancellation", err)
		}
		g.expectEval("1 + 1", wire.Evaluation{Value: "2"})
	}
}

func TestResetConnectionDoesNotInterruptEval(t *testing.T) {
	g, started, gate := newGuest(t), newFIFO(t), newFIFO(t)
	failed := make(chan error)
	go func() {
		_, err := g.Eval(t.Context(), fmt.Sprintf("open(%q, 'w').close(); x = open(%q).read()", started, gate))
		failed <- err
	}()
	expectFile(t, string(started), "")
	g.reset()
	if err := <-failed; !errors.Is(err, wire.ErrBroken) {
		t.Errorf("got %v, want %v", err, wire.ErrBroken)
	}
	gate.send(t)
	g.expectEval("x", wire.Evaluation{Value: `'\n'`})
}
