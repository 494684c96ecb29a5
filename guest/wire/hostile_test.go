package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ramify-vmm/ramify/tests/capped"
)

var anyCommand = Command{Args: []string{"true"}}

func TestBadResponsesAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		output []byte
		want   error
	}{
		"silence":           {nil, ErrBroken},
		"half a header":     {frame(kindResponse, nil)[:3], ErrBroken},
		"half a payload":    {frame(kindStdout, []byte("hello"))[:8], ErrBroken},
		"no last frame":     {frame(kindStdout, []byte("hello")), ErrBroken},
		"another version":   {[]byte{version + 1, byte(kindResponse), 2, 0, 0, 0, 0, 0}, ErrProtocol},
		"a 4 GiB frame":     {[]byte{version, byte(kindStdout), 255, 255, 255, 255}, ErrProtocol},
		"a request":         {frame(kindExec, nil), ErrProtocol},
		"an empty response": {frame(kindResponse, nil), ErrProtocol},
		"exit code 256":     {frame(kindResponse, []byte{0x80, 4, 0}), ErrProtocol},
		"overlong text":     {frame(kindFailure, []byte{100, 'a'}), ErrProtocol},
		"negative text":     {frame(kindFailure, []byte{1, 'a'}), ErrProtocol},
	} {
		if _, err := scripted(c.output).Exec(t.Context(), anyCommand); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestListsAreBoundedTogether(t *testing.T) {
	job := func(c *codec) { jobFields(c, &Job{Args: make([]string, maxItems*2/3)}) }
	one, err := encode(job)
	if err != nil {
		t.Fatal(err)
	}
	const varintOne, varintTwo = 2, 4
	if _, err := scripted(frame(kindResponse, slices.Concat([]byte{varintOne}, one))).Jobs(t.Context()); err != nil {
		t.Errorf("one long list: %v", err)
	}
	_, err = scripted(frame(kindResponse, slices.Concat([]byte{varintTwo}, one, one))).Jobs(t.Context())
	if !errors.Is(err, ErrProtocol) {
		t.Errorf("two long lists: got %v, want %v", err, ErrProtocol)
	}
}

func TestLaterFieldsAreIgnored(t *testing.T) {
	got, err := scripted(frame(kindResponse, []byte{14, 0, 'n', 'e', 'w'})).Exec(t.Context(), anyCommand)
	if err != nil || got.Code != 7 {
		t.Errorf("got %+v, %v; want code 7", got, err)
	}
}

func TestGuestErrorsAreMadePrintable(t *testing.T) {
	for output, want := range map[string]string{
		"\x1b[2Jgone\a":                        "?[2Jgone?",
		"two\r\nlines":                         "two  lines",
		"\u009b31m \u202eevil \xff na\u00efve": "?31m ?evil ? na\u00efve",
		strings.Repeat("a", 1<<15) + ": why":   strings.Repeat("a", 512) + "..." + strings.Repeat("a", 504) + ": why",
	} {
		failure := GuestError{Message: output, Errno: syscall.ENOENT}
		_, err := scripted(messageFrame(t, kindFailure, failure.fields)).Ping(t.Context())
		if !errors.Is(err, fs.ErrNotExist) || err.Error() != want {
			t.Errorf("got %.1100q, want %q matching ErrNotExist", err, want)
		}
	}
}

func TestGuestExplainsWhatItCannotServe(t *testing.T) {
	for want, request := range map[string][]byte{
		"too old":   frame(200, nil),
		"version 9": {9, byte(kindPing), 0, 0, 0, 0},
		"malformed": frame(kindExec, []byte{2}),
	} {
		var response bytes.Buffer
		conn := struct {
			io.ReadCloser
			io.Writer
		}{io.NopCloser(bytes.NewReader(request)), &response}
		if err := Serve(t.Context(), conn, stub{}); err != nil {
			t.Fatal(err)
		}
		if _, err := scripted(response.Bytes()).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}

func TestHungGuestCannotHoldACall(t *testing.T) {
	for name, call := range map[string]func(context.Context, Client) error{
		"ping": func(ctx context.Context, c Client) error { _, err := c.Ping(ctx); return err },
		"exec": func(ctx context.Context, c Client) error { _, err := c.Exec(ctx, anyCommand); return err },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		client := connect(t, func(net.Conn) {
			cancel()
			<-t.Context().Done()
		})
		if err := call(ctx, client); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want a cancellation", name, err)
		}
	}
}

func TestFramesAreBoundedByWhatTheCallNeeds(t *testing.T) {
	capped.Guard(t)
	for _, c := range []struct {
		call  string
		kind  kind
		limit int
	}{
		{"Exec", kindStdout, maxChunk}, {"ReadFile", kindStdout, maxChunk}, {"ListDir", kindStderr, maxChunk},
		{"Exec", kindResponse, maxResponse}, {"Renew", kindResponse, maxResponse}, {"Jobs", kindFailure, maxResponse},
		{"ListDir", kindResponse, maxPayload}, {"Jobs", kindResponse, maxPayload}, {"Eval", kindResponse, maxPayload},
	} {
		for _, length := range []int{c.limit, c.limit + 1} {
			// Zeros are a valid message of any kind.
			output := slices.Concat(frame(c.kind, make([]byte, length)), frame(kindResponse, make([]byte, 8)))
			var err error
			used := allocated(func() { _, err = calls[c.call](t.Context(), scripted(output), io.Discard) })
			if refused := errors.Is(err, ErrProtocol); refused != (length > c.limit) || errors.Is(err, ErrBroken) {
				t.Errorf("%s, with a frame of kind %d and %d bytes: %v", c.call, c.kind, length, err)
			} else if refused && used > 1<<20 || used > 8*maxPayload {
				t.Errorf("%s took %d bytes for a frame of %d", c.call, used, length)
			}
		}
	}
}

func TestListsAreWholeUpToTheirLimits(t *testing.T) {
	capped.Guard(t)
	for call, c := range map[string]struct{ limit, zerosEach int }{"ListDir": {MaxDirEntries, 7}, "Jobs": {MaxJobs, 7}} {
		for _, n := range []int{c.limit, c.limit + 1, math.MaxInt} {
			output := frame(kindResponse, append(binary.AppendVarint(nil, int64(n)), make([]byte, (c.limit+1)*c.zerosEach)...))
			var err error
			used := allocated(func() { _, err = calls[call](t.Context(), scripted(output), io.Discard) })
			if n == c.limit && err != nil || n > c.limit && !errors.Is(err, ErrProtocol) || used > 64<<20 {
				t.Errorf("%s with %d items: %v, after %d bytes", call, n, err, used)
			}
		}
	}
}

func TestARequestFitsOneFrame(t *testing.T) {
	capped.Guard(t)
	const lengthBytes = 4
	client := scripted(frame(kindResponse, make([]byte, 3)))
	if _, err := client.Eval(t.Context(), strings.Repeat("1", maxPayload-lengthBytes)); err != nil {
		t.Error(err)
	}
	if _, err := client.Eval(t.Context(), strings.Repeat("1", maxPayload-lengthBytes+1)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte more: %v", err)
	}
}

func TestALargeResponseIsNotReadPastItsBudget(t *testing.T) {
	errPoor, asked := errors.New("no room"), 0
	ctx := WithBudget(t.Context(), func(bytes int) error {
		asked = bytes
		return errPoor
	})
	header := frame(kindResponse, make([]byte, 1000))[:headerSize]
	if _, err := scripted(header).ListDir(ctx, "/"); !errors.Is(err, errPoor) || asked != 1000 {
		t.Errorf("got %v, having asked for %d bytes", err, asked)
	}
}

func TestEndlessOutputTakesNoMemory(t *testing.T) {
	const frames = 256 << 20 / maxChunk
	one, sent := frame(kindStdout, make([]byte, maxChunk)), 0
	client := connect(t, func(conn net.Conn) {
		_, _, err := newFramer(conn).receive()
		for ; err == nil; _, err = conn.Write(one) {
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var err error
	used := allocated(func() {
		err = client.ReadFile(ctx, "/", writerFunc(func(p []byte) (int, error) {
			if sent++; sent == frames {
				cancel()
			}
			return len(p), nil
		}))
	})
	if !errors.Is(err, context.Canceled) || used > 1<<20 {
		t.Errorf("got %v, after %d bytes", err, used)
	}
}

func TestAGuestCannotKeepTheHostSettingItsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hostile, dials := scripted(frame(kindResponse, binary.AppendVarint(nil, int64(-time.Hour)))), 0
		client := Client{Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
			if dials++; dials > 100 {
				return nil, errors.New("asked too often")
			}
			return hostile.Dial(ctx)
		}}
		if err := client.SetClock(t.Context()); !errors.Is(err, ErrProtocol) {
			t.Errorf("got %v after %d calls", err, dials)
		}
	})
}

func TestInputIsTakenUpToItsWindow(t *testing.T) {
	in := newInputBuffer(nil)
	if err := in.put(make([]byte, inputWindow)); err != nil {
		t.Error(err)
	}
	if err := in.put([]byte{0}); !errors.Is(err, ErrProtocol) {
		t.Errorf("one byte more: %v", err)
	}
}

func TestTheWindowGrowsOnlyAsInputIsRead(t *testing.T) {
	var credits bytes.Buffer
	in, sent := newInputBuffer(newFramer(&credits)), 0
	allowed := func() int { return inputWindow + credits.Len()/headerSize*creditStep - sent }
	for ; sent < 4*MaxInputWindow; sent += maxChunk {
		if err := in.put(make([]byte, maxChunk)); err != nil || allowed() < maxChunk {
			t.Fatalf("after %d bytes, %d more are allowed: %v", sent, allowed(), err)
		}
		if _, err := io.ReadFull(in, make([]byte, maxChunk)); err != nil {
			t.Fatal(err)
		}
	}
	if n := allowed(); n <= MaxInputWindow/2 || n > MaxInputWindow || in.put(make([]byte, n)) != nil {
		t.Errorf("%d bytes are allowed, in a window of %d", n, in.window)
	}
}

func TestPrintableKeepsALineUpToItsLimit(t *testing.T) {
	capped.Guard(t)
	line := strings.Repeat("a", maxLabel)
	if got := Printable(line + "b"); Printable(line) != line || len(got) != maxLabel || !strings.HasSuffix(got, "ab") {
		t.Errorf("one byte more gives %q", got)
	}
}
