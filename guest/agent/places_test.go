package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ramify-vmm/ramify/guest/wire"
)

func TestAPlaceIsFoundAsItsUserMeansIt(t *testing.T) {
	for _, c := range []struct {
		image wire.Image
		at    wire.Place
		want  string
	}{
		{wire.Image{}, wire.Place{Fallback: "no such user", Path: "~/a/../b"}, "/root/b"},
		{wire.Image{Dir: "/"}, wire.Place{}, "/root"},
		{wire.Image{Dir: "/app"}, wire.Place{}, "/app"},
		{wire.Image{Dir: "/app"}, wire.Place{Path: "~a"}, "/root/~a"},
		{wire.Image{User: "54321"}, wire.Place{Fallback: "root", Path: "a"}, "/a"},
	} {
		if got, err := (places{&c.image}).resolve(c.at); got.path != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got.path, err)
		}
	}
	if _, err := (wire.PlaceClient{Agent: newGuest(t).Client}).StatPlace(t.Context(), wire.Place{User: "no such user"}); !errors.Is(err, wire.ErrUnknownUser) {
		t.Errorf("an unknown user got %v", err)
	}
}

func TestAWriteThatBreaksOffLeavesAPlaceAsItWas(t *testing.T) {
	dir, p := t.TempDir(), places{new(wire.Image)}
	must(t, os.WriteFile(dir+"/old", []byte("old"), 0o644))
	for _, name := range []string{"/old", "/new"} {
		broken := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(wire.ErrBroken))
		if _, err := p.WritePlace(t.Context(), wire.Place{Path: dir + name}, nil, broken); !errors.Is(err, wire.ErrBroken) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	expectFile(t, dir+"/old", "old")
	if _, err := os.Stat(dir + "/new"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the new file is there: %v", err)
	}
}

func TestAListingSpansFrames(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("n", 240)
	nested := strings.Repeat("/"+long, 3)
	must(t, os.MkdirAll(dir+nested, 0o755))
	for i := range 600 {
		must(t, os.WriteFile(fmt.Sprintf("%s%s/%s%03d", dir, nested, long, i), nil, 0o644))
	}
	for depth, want := range map[int]int{3: 3, 4: 603} {
		got, last := 0, ""
		must(t, wire.PlaceClient{Agent: newGuest(t).Client}.ListPlace(t.Context(), wire.Place{Path: dir}, depth, func(e wire.Entry) error {
			if got++; e.Path <= last {
				t.Errorf("%s comes too late", e.Path)
			}
			last = e.Path
			return nil
		}))
		if got != want {
			t.Errorf("a depth of %d gives %d entries, want %d", depth, got, want)
		}
	}
}

func TestAWatchFollowsDirectories(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(outside+"/file", nil, 0o644))
	steps := []struct {
		after wire.Change
		do    func() error
	}{
		{wire.Change{Operation: wire.Watching}, func() error { return os.Rename(outside, dir+"/in") }},
		{wire.Change{Operation: wire.Created, Name: "in"}, nil},
		{wire.Change{Operation: wire.Created, Name: "in/file"}, func() error { return replaceFile(dir+"/in/file", strings.NewReader("new"), 0) }},
		{wire.Change{Operation: wire.Written, Name: "in/file"}, func() error { return os.Rename(dir+"/in", outside) }},
		{wire.Change{Operation: wire.Renamed, Name: "in"}, func() error { return errors.Join(os.Remove(outside+"/file"), os.Mkdir(dir+"/last", 0o755)) }},
		{wire.Change{Operation: wire.Created, Name: "last"}, func() error { return context.Canceled }},
	}
	err := wire.PlaceClient{Agent: newGuest(t).Client}.WatchPlace(t.Context(), wire.Place{Path: dir}, wire.WatchOptions{Recursive: true}, func(got wire.Change) error {
		step := steps[0]
		if steps = steps[1:]; got.Operation != step.after.Operation || got.Name != step.after.Name {
			return fmt.Errorf("got %+v, want %+v", got, step.after)
		} else if step.do == nil {
			return nil
		}
		return step.do()
	})
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestUsageAddsUp(t *testing.T) {
	u, err := newGuest(t).Usage(t.Context())
	if err != nil || u.BusyTicks <= 0 || u.BusyTicks > u.AllTicks || u.MemoryUsed <= 0 || u.MemoryUsed >= u.Memory || u.DiskUsed > u.Disk {
		t.Errorf("got %+v, %v", u, err)
	}
}
