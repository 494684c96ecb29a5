package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// List writes the stream of [Dir.Walk].
func List(ctx context.Context, w io.Writer, path string, o WalkOptions) error {
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	out := NewWriter(w)
	if err := d.Walk(ctx, o, func(e Entry) error {
		e.Modified = 0
		return out.Add(e)
	}); err != nil {
		return err
	}
	return out.Close()
}

// Send responds to a [Request] with an entry for each path. A regular file's is followed by its contents, or by their [Digest].
func Send(ctx context.Context, w io.Writer, path string, request io.Reader, digests bool) error {
	list, err := io.ReadAll(io.LimitReader(request, maxRequest+1))
	if err != nil {
		return err
	}
	if len(list) > maxRequest {
		return fmt.Errorf("the list of paths is over %d MiB; ask in parts", maxRequest>>20)
	}
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	out := NewWriter(w)
	for name := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == 0 }) {
		if err := d.Read(ctx, name, func(e Entry, content io.Reader) error {
			if err := out.Add(e); err != nil || !e.IsRegular() {
				return err
			}
			if !digests {
				_, err := io.CopyBuffer(struct{ io.Writer }{out}, content, d.buf)
				return err
			}
			sum, err := d.Sum(content)
			if err == nil {
				_, err = out.Write(sum[:])
			}
			// The reader takes silence for a guest that hangs.
			if err == nil && e.Size > bufferSize {
				err = out.Flush()
			}
			return err
		}); err != nil {
			return err
		}
	}
	return out.Close()
}

// Receive makes the directory and applies a stream of changes, in which each regular file has its contents.
// Only then does it write a stream with the path and the stamp of each of those files.
func Receive(w io.Writer, path string, r io.Reader, owner *Owner) error {
	if err := owner.MkdirAll(path); err != nil {
		return err
	}
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := owner.chownIfEmpty(d); err != nil {
		return failed("set the owner of", path, err)
	}
	var written strings.Builder
	in, out := NewReader(r), NewWriter(&written)
	for {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			e.Stamp, err = d.Apply(Change{Entry: e, Content: in, Owner: owner})
		}
		if err != nil {
			return err
		}
		if e.IsRegular() {
			_ = out.Add(Entry{Path: e.Path, Mode: e.Mode, Stamp: e.Stamp}) // it goes to memory
		}
	}
	_ = out.Close()
	_, err = io.WriteString(w, written.String())
	return err
}
