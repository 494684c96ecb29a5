package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

var anyCommand = Command{Args: []string{"true"}}

func TestBadAnswersAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		says []byte
		want error
	}{
		"silence":         {nil, ErrBroken},
		"half a header":   {frame(kindReply, nil)[:3], ErrBroken},
		"half a payload":  {frame(kindStdout, []byte("hello"))[:8], ErrBroken},
		"no last frame":   {frame(kindStdout, []byte("hello")), ErrBroken},
		"another version": {[]byte{version + 1, byte(kindReply), 2, 0, 0, 0, 0, 0}, ErrProtocol},
		"a 4 GiB frame":   {[]byte{version, byte(kindStdout), 255, 255, 255, 255}, ErrProtocol},
		"a request":       {frame(kindExec, nil), ErrProtocol},
		"an empty reply":  {frame(kindReply, nil), ErrProtocol},
		"exit code 256":   {frame(kindReply, []byte{0x80, 4, 0}), ErrProtocol},
		"overlong text":   {frame(kindFailure, []byte{100, 'a'}), ErrProtocol},
		"negative text":   {frame(kindFailure, []byte{1, 'a'}), ErrProtocol},
	} {
		if _, err := scripted(c.says).Exec(t.Context(), anyCommand); !errors.Is(err, c.want) {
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
	if _, err := scripted(frame(kindReply, slices.Concat([]byte{varintOne}, one))).Jobs(t.Context()); err != nil {
		t.Errorf("one long list: %v", err)
	}
	_, err = scripted(frame(kindReply, slices.Concat([]byte{varintTwo}, one, one))).Jobs(t.Context())
	if !errors.Is(err, ErrProtocol) {
		t.Errorf("two long lists: got %v, want %v", err, ErrProtocol)
	}
}

func TestLaterFieldsAreIgnored(t *testing.T) {
	got, err := scripted(frame(kindReply, []byte{14, 0, 'n', 'e', 'w'})).Exec(t.Context(), anyCommand)
	if err != nil || got.Code != 7 {
		t.Errorf("got %+v, %v; want code 7", got, err)
	}
}

func TestGuestErrorsAreMadePrintable(t *testing.T) {
	for says, want := range map[string]string{
		"\x1b[2Jgone\a":                        "?[2Jgone?",
		"two\r\nlines":                         "two  lines",
		"\u009b31m \u202eevil \xff na\u00efve": "?31m ?evil ? na\u00efve",
		strings.Repeat("a", 1<<20) + ": why":   strings.Repeat("a", 512) + "..." + strings.Repeat("a", 504) + ": why",
	} {
		failure := GuestError{Message: says, Errno: syscall.ENOENT}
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
		var answer bytes.Buffer
		conn := struct {
			io.ReadCloser
			io.Writer
		}{io.NopCloser(bytes.NewReader(request)), &answer}
		if err := Serve(t.Context(), conn, stub{}); err != nil {
			t.Fatal(err)
		}
		if _, err := scripted(answer.Bytes()).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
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

// FuzzClient feeds a guest's bytes to each kind of call.
func FuzzClient(f *testing.F) {
	jobs := []Job{{ID: "1", Args: []string{"a", "b"}, Started: time.Unix(1, 2), Done: true}}
	entries := []DirEntry{{Name: "a", Size: 3, Mode: 0o644}}
	for _, m := range []message{
		(&Result{Code: 124, TimedOut: true}).fields,
		(&Info{PID: 1, Language: "go", NumPy: "\x1b[0m"}).fields,
		(&Evaluation{Code: 1, Error: "a\nb"}).fields,
		jobList(&jobs),
		func(c *codec) { list(c, &entries, dirEntryFields) },
	} {
		f.Add(slices.Concat(frame(kindStdout, []byte("out")), frame(kindCredit, nil), messageFrame(f, kindReply, m)))
	}
	f.Add(messageFrame(f, kindFailure, (&GuestError{Message: "no\x00\x9b", Errno: syscall.EIO}).fields))
	f.Add([]byte{version, byte(kindStderr), 0, 0, 0x40, 0})

	f.Fuzz(func(t *testing.T, says []byte) {
		c, ctx := scripted(says), t.Context()
		var out bytes.Buffer
		result, execErr := c.Exec(ctx, Command{Args: []string{"a"}, Stdin: strings.NewReader("in"), Stdout: &out, Stderr: &out})
		if out.Len() > len(says) || result.Code < 0 || result.Code > 255 {
			t.Errorf("%d bytes gave %d bytes of output and %+v", len(says), out.Len(), result)
		}
		info, pingErr := c.Ping(ctx)
		evaluation, evalErr := c.Eval(ctx, "1")
		_, jobsErr := c.Jobs(ctx)
		_, listErr := c.ListDir(ctx, "/")
		shown := []string{info.Language, info.NumPy, evaluation.Error}
		for _, err := range []error{execErr, pingErr, evalErr, jobsErr, listErr} {
			if err != nil {
				shown = append(shown, err.Error())
			}
		}
		for _, s := range shown {
			if len(s) > maxLabel || !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
				t.Errorf("unfit to show: %q", s)
			}
		}
	})
}
