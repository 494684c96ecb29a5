package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

// A probe makes one call, and returns the texts of its response that are meant to be shown.
type probe func(ctx context.Context, c Client, out io.Writer) (shown []string, err error)

func plain(call func(context.Context, Client, io.Writer) error) probe {
	return func(ctx context.Context, c Client, out io.Writer) ([]string, error) { return nil, call(ctx, c, out) }
}

func idOf(job Job, err error) ([]string, error) { return []string{job.ID}, err }

func unshown[T any](_ T, err error) ([]string, error) { return nil, err }

func ignore[T any](T) error { return nil }

func input() io.Reader { return strings.NewReader("in") }

// calls has each method of [Client].
var calls = map[string]probe{
	"Ping": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		info, err := c.Ping(ctx)
		return []string{info.Language, info.NumPy}, err
	},
	"Exec": func(ctx context.Context, c Client, out io.Writer) ([]string, error) {
		return unshown(c.Exec(ctx, Command{Args: []string{"a"}, Stdin: input(), Stdout: out, Stderr: out}))
	},
	"Eval": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		e, err := c.Eval(ctx, "1")
		return []string{e.Error}, err
	},
	"Jobs": func(ctx context.Context, c Client, _ io.Writer) (ids []string, _ error) {
		jobs, err := c.Jobs(ctx)
		for _, job := range jobs {
			ids = append(ids, job.ID)
		}
		return ids, err
	},
	"StartJob": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		return idOf(c.StartJob(ctx, anyCommand))
	},
	"StartEntrypoint": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		return idOf(c.StartEntrypoint(ctx, anyCommand))
	},
	"EntrypointOutput": func(ctx context.Context, c Client, out io.Writer) ([]string, error) {
		return idOf(c.EntrypointOutput(ctx, out, LogOptions{}))
	},
	"KillJob": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) { return idOf(c.KillJob(ctx, "1")) },
	"JobOutput": func(ctx context.Context, c Client, out io.Writer) ([]string, error) {
		return idOf(c.JobOutput(ctx, "1", out, true))
	},
	"Readlink": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		return unshown(c.Readlink(ctx, "a"))
	},
	"ListDir": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		return unshown(c.ListDir(ctx, "a"))
	},
	"Put": plain(func(ctx context.Context, c Client, _ io.Writer) error {
		return TreeClient{c}.Put(ctx, Destination{Path: "a"}, input())
	}),
	"ListTree": plain(func(ctx context.Context, c Client, out io.Writer) error {
		return TreeClient{c}.ListTree(ctx, "a", time.Time{}, out)
	}),
	"ReadTree": plain(func(ctx context.Context, c Client, out io.Writer) error {
		return TreeClient{c}.ReadTree(ctx, "a", true, input(), out)
	}),
	"WriteTree": plain(func(ctx context.Context, c Client, out io.Writer) error {
		return TreeClient{c}.WriteTree(ctx, "a", "", input(), out)
	}),

	"StartProcess": func(ctx context.Context, c Client, out io.Writer) ([]string, error) {
		return unshown(ProcessClient{c}.StartProcess(ctx, Launch{Command: anyCommand}, Attachment{func(int, bool) error { return nil }, out, out}))
	},
	"ListProcesses": plain(func(ctx context.Context, c Client, _ io.Writer) error {
		return ProcessClient{c}.ListProcesses(ctx, ignore)
	}),
	"WritePlace": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) {
		return unshown(PlaceClient{c}.WritePlace(ctx, Place{}, nil, input()))
	},
	"ListPlace": plain(func(ctx context.Context, c Client, _ io.Writer) error {
		return PlaceClient{c}.ListPlace(ctx, Place{}, 1, ignore)
	}),
	"WatchPlace": plain(func(ctx context.Context, c Client, _ io.Writer) error {
		return PlaceClient{c}.WatchPlace(ctx, Place{}, WatchOptions{}, ignore)
	}),
	"Usage": func(ctx context.Context, c Client, _ io.Writer) ([]string, error) { return unshown(c.Usage(ctx)) },

	"Freeze":         plain(func(ctx context.Context, c Client, _ io.Writer) error { return TreeClient{c}.Freeze(ctx) }),
	"MountFolders":   plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.MountFolders(ctx, []Mount{{}}) }),
	"SetClock":       plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.SetClock(ctx) }),
	"Stop":           plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Stop(ctx, 0) }),
	"CheckpointDisk": plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.CheckpointDisk(ctx, true) }),
	"Renew":          plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Renew(ctx, "a") }),
	"ReadFile":       plain(func(ctx context.Context, c Client, out io.Writer) error { return c.ReadFile(ctx, "a", out) }),
	"ReadSparseTar":  plain(func(ctx context.Context, c Client, out io.Writer) error { return c.ReadSparseTar(ctx, "a", out) }),
	"ReadTar":        plain(func(ctx context.Context, c Client, out io.Writer) error { return c.ReadTar(ctx, "a", out) }),
	"WriteFile":      plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.WriteFile(ctx, "a", input()) }),
	"WriteTar":       plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.WriteTar(ctx, "a", input()) }),
	"Chmod":          plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Chmod(ctx, "a", 0) }),
	"Chown":          plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Chown(ctx, "a", 0, 0) }),
	"Mkdir":          plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Mkdir(ctx, "a", true) }),
	"Truncate":       plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Truncate(ctx, "a", 0) }),
	"Rename":         plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Rename(ctx, "a", "b") }),
	"Copy":           plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Copy(ctx, "a", "b") }),
	"Symlink":        plain(func(ctx context.Context, c Client, _ io.Writer) error { return c.Symlink(ctx, "a", "b") }),
}

func TestEveryCallIsFuzzed(t *testing.T) {
	for method := range reflect.TypeFor[Client]().Methods() {
		if calls[method.Name] == nil {
			t.Errorf("%s is missing from calls", method.Name)
		}
	}
}

// FuzzClient feeds a guest's bytes to a call. Its response is framed here, so that a mutation which
// changes the response's length still reaches the decoder.
func FuzzClient(f *testing.F) {
	const escapes = "\x1b[2J\u009b\u202e\n\xff"
	job := Job{ID: escapes, Args: []string{"a", escapes}, Started: time.Unix(1, 2), Done: true}
	entries := []DirEntry{{Name: escapes, Size: 3, Mode: 0o644}}
	streams := slices.Concat(frame(kindStdout, []byte("out")), frame(kindCredit, nil), frame(kindStderr, []byte(escapes)))
	names := slices.Sorted(maps.Keys(calls))
	for i := range names {
		for _, m := range []message{
			(&Result{Code: 124, TimedOut: true}).fields,
			(&Info{PID: 1, Language: escapes, NumPy: escapes}).fields,
			(&Evaluation{Code: 1, Error: escapes}).fields,
			func(c *codec) { jobFields(c, &job) },
			jobList(&[]Job{job, job}),
			func(c *codec) { list(c, &entries, dirEntryFields) },
			func(c *codec) { number(c, new(-time.Hour)) },
		} {
			f.Add(uint8(i), streams, uint8(kindResponse), messageFrame(f, kindResponse, m)[headerSize:])
		}
		f.Add(uint8(i), []byte{}, uint8(kindItems), messageFrame(f, kindItems, (&Entry{Path: escapes, Attributes: []string{"a=b"}}).fields)[headerSize:])
		f.Add(uint8(i), []byte{}, uint8(kindFailure), messageFrame(f, kindFailure, (&GuestError{escapes, syscall.EIO}).fields)[headerSize:])
	}

	f.Fuzz(func(t *testing.T, call uint8, first []byte, last uint8, response []byte) {
		name, output := names[int(call)%len(names)], slices.Concat(first, frame(kind(last), response))
		var out bytes.Buffer
		shown, err := calls[name](t.Context(), scripted(output), &out)
		if out.Len() > len(output) {
			t.Errorf("%s: %d bytes gave %d bytes of output", name, len(output), out.Len())
		}
		if err != nil {
			if _, refused := errors.AsType[*GuestError](err); !refused && !errors.Is(err, ErrProtocol) && !errors.Is(err, ErrBroken) && !errors.Is(err, ErrUnsupported) {
				t.Errorf("%s: an error of no kind: %v", name, err)
			}
			shown = append(shown, err.Error())
		}
		for _, s := range shown {
			if len(s) > maxLabel || !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
				t.Errorf("%s: unsafe to show: %q", name, s)
			}
		}
	})
}
