package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/guest/wire/tarball"
	"github.com/ramify-vmm/ramify/vmm/internal/ignore"
)

const (
	defaultMaxCopy = 64 << 30
	// maxPadding is how much is read past an archive's end.
	maxPadding = 1 << 20
	// maxListed bounds the names of a dry run, which its caller may keep.
	maxListed = 16 << 20
)

// A Location is a path in a VM, or on this machine if VM is empty.
type Location struct{ VM, Path string }

// CopyOptions change what [Client.Copy] does. The zero value changes nothing.
type CopyOptions struct {
	// Owner is the USER[:GROUP] that gets the files in a VM, in place of the image's user.
	Owner string
	// Exclude has patterns in the syntax of gitignore(5), for paths below the source.
	Exclude []string
	// DryRun, unless nil, gets the name of each entry, and nothing is written. The names may be any bytes.
	DryRun func(name string)
	// Meter, unless nil, counts the bytes that are copied.
	Meter *Meter
}

// Copy streams a file or directory into a VM, out of one, or between two, as `cp -a` would copy it: inside
// dst if that is a directory, and else as dst. It makes the parents of dst. A src of "dir/." stands for the
// directory's contents. Whatever a guest sends, nothing is written but what was asked for. On this machine that is
// no more than [Client.MaxCopyBytes], and no set-ID bit is kept.
func (c *Client) Copy(ctx context.Context, src, dst Location, o CopyOptions) error {
	matches, err := ignore.Patterns(o.Exclude)
	if err != nil {
		return err
	}
	if err := c.checkCopy(ctx, src, dst); err != nil {
		return err
	}
	top, nothing := tarball.Name(src.Path), false
	exclude := func(name string, isDir bool) bool {
		if name == top {
			nothing = !isDir && matches(name, false)
			return nothing
		}
		return matches(strings.TrimPrefix(name, top+"/"), isDir)
	}
	err = pipe(ctx, func(ctx context.Context, w io.Writer) error {
		if src.VM == "" {
			return tarball.PackExcept(ctx, w, src.Path, exclude)
		}
		return c.stream(ctx, guestPath(src.VM, "archive", src.Path).with("sparse", true), func(body io.Reader) error {
			return filterArchive(w, body, top, exclude)
		})
	}, func(r io.Reader) error {
		return c.unpack(ctx, io.TeeReader(r, cmp.Or(o.Meter, &Meter{})), top, dst, o)
	})
	if nothing {
		return ctx.Err()
	}
	return err
}

func (c *Client) checkCopy(ctx context.Context, src, dst Location) error {
	if src.VM == "" {
		_, err := os.Lstat(src.Path)
		return err
	}
	if dst.VM == "" {
		return nil
	}
	from, fromErr := c.Sandbox(ctx, src.VM)
	to, toErr := c.Sandbox(ctx, dst.VM)
	if err := cmp.Or(fromErr, toErr); err != nil || from.ID != to.ID {
		return err
	}
	return fmt.Errorf("both sides are in VM %s; copy there with `ramify exec %[1]s -- cp -a`", from.Name)
}

// pipe gives consume what produce writes, or its error, and returns when both have.
func pipe(ctx context.Context, produce func(context.Context, io.Writer) error, consume func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	var producer sync.WaitGroup
	producer.Go(func() { _ = w.CloseWithError(produce(ctx, w)) }) // the reader reports it
	defer producer.Wait()
	defer cancel()
	defer r.Close()
	// A source that is missing fails here, before the destination is touched.
	buffered := bufio.NewReader(r)
	if _, err := buffered.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return consume(buffered)
}

// filterArchive keeps a guest from choosing another name than top, and so what it overwrites.
func filterArchive(w io.Writer, body io.Reader, top string, exclude func(string, bool) bool) error {
	// Each write to the pipe wakes its reader, and an entry takes three.
	first, out := true, bufio.NewWriterSize(w, 128<<10)
	err := tarball.Filter(out, body, func(name string, isDir bool) (bool, error) {
		if first && name != top {
			return false, fmt.Errorf("the archive starts with the unexpected name %s", filetree.Quote(name))
		}
		keep := !exclude(name, isDir)
		first = first && !keep
		return keep, nil
	})
	if err := cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	return drain(body)
}

// drain reads past an archive's end, since a stream that breaks between two entries looks like a whole archive.
func drain(r io.Reader) error {
	_, err := io.Copy(io.Discard, io.LimitReader(r, maxPadding))
	return err
}

func (c *Client) unpack(ctx context.Context, archive io.Reader, top string, dst Location, o CopyOptions) (err error) {
	switch {
	case o.DryRun != nil:
		listed := 0
		err = tarball.Filter(io.Discard, archive, func(name string, _ bool) (bool, error) {
			if listed += len(name) + 1; listed > maxListed {
				return false, fmt.Errorf("the names are over %d MiB, which is too much to list; use --exclude", maxListed>>20)
			}
			o.DryRun(name)
			return false, nil
		})
	case dst.VM != "":
		return c.put(ctx, "archive", tarType, dst, o.Owner, archive)
	default:
		err = tarball.Unpack(ctx, archive, dst.Path, tarball.Options{Name: top, MaxBytes: c.CopyLimit(), Parents: true})
	}
	if errors.Is(err, tarball.ErrTooLarge) {
		return fmt.Errorf("%w of %s; if you expect that, raise --max-size", err, size.Format(c.CopyLimit()))
	} else if err != nil {
		return err
	}
	return drain(archive)
}

// CopyLimit returns [Client.MaxCopyBytes], or its default.
func (c *Client) CopyLimit() int64 { return cmp.Or(max(c.MaxCopyBytes, 0), defaultMaxCopy) }

// Upload is [Client.WriteFile] that makes the file's parents, and gives it to an owner unless that is empty.
func (c *Client) Upload(ctx context.Context, dst Location, owner string, r io.Reader) error {
	return c.put(ctx, "file", bytesType, dst, owner, r)
}

func (c *Client) put(ctx context.Context, kind, mediaType string, dst Location, owner string, r io.Reader) error {
	_, err := upload[struct{}](ctx, c, http.MethodPut, guestPath(dst.VM, kind, dst.Path).with("owner", owner).with("parents", true), mediaType, source{r})
	return err
}
