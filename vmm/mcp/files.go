package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

type atPath struct {
	inVM
	Path string `json:"path" jsonschema:"an absolute path in the VM"`
}

func (s *session) locate(at atPath) (client.Location, error) {
	vm, err := s.find(at.VM, vmKind)
	if err == nil && !path.IsAbs(at.Path) {
		err = fmt.Errorf("the path %.200q must begin with /", at.Path)
	}
	return client.Location{VM: vm.ref, Path: at.Path}, err
}

type readInput struct {
	atPath
	Offset int64 `json:"offset,omitempty" jsonschema:"the byte to begin at"`
}

type content struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"true if the content is in base64, as for a file that is not text"`
}

type readOutput struct {
	content
	NextOffset int64 `json:"next_offset,omitempty" jsonschema:"set if the file was cut; the offset that reads on"`
}

var errEnough = errors.New("the rest is not needed")

// A window keeps one more than [maxText] bytes of a stream, after some that it skips.
type window struct {
	skip int64
	data []byte
}

func (w *window) Write(p []byte) (int, error) {
	rest := p[min(w.skip, int64(len(p))):]
	w.skip -= int64(len(p) - len(rest))
	if w.data = append(w.data, rest[:min(len(rest), maxText+1-len(w.data))]...); len(w.data) > maxText {
		return 0, errEnough
	}
	return len(p), nil
}

func (s *session) readFile(ctx context.Context, in readInput) (out readOutput, _ error) {
	at, err := s.locate(in.atPath)
	if err != nil || in.Offset < 0 {
		return out, cmp.Or(err, errors.New("offset must not be negative"))
	}
	part := window{skip: in.Offset}
	if err := s.Client.ReadFile(ctx, at.VM, at.Path, &part); err != nil && len(part.data) <= maxText {
		return out, err
	}
	if end := maxText; len(part.data) > end {
		for end > maxText-utf8.UTFMax && !utf8.RuneStart(part.data[end]) {
			end--
		}
		part.data, out.NextOffset = part.data[:end], in.Offset+int64(end)
	}
	if out.Content = string(part.data); !utf8.ValidString(out.Content) || strings.ContainsRune(out.Content, 0) {
		out.content = content{base64.StdEncoding.EncodeToString(part.data), true}
	}
	return out, nil
}

type writeInput struct {
	atPath
	content
}

type writeOutput struct {
	Bytes int `json:"bytes"`
}

func (s *session) writeFile(ctx context.Context, in writeInput) (writeOutput, error) {
	at, err := s.locate(in.atPath)
	data := []byte(in.Content)
	if err == nil && in.Base64 {
		data, err = base64.StdEncoding.DecodeString(in.Content)
	}
	if err != nil {
		return writeOutput{}, err
	}
	return writeOutput{len(data)}, s.Client.Upload(ctx, at, "", bytes.NewReader(data))
}

type listing struct {
	Lines []string `json:"lines"`
	Cut   int      `json:"cut,omitempty" jsonschema:"how many more lines were left out"`
	size  int
}

func (l *listing) add(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if l.size += len(line) + len(`"",`); l.size > maxText {
		l.Cut++
	} else {
		l.Lines = append(l.Lines, line)
	}
}

func (s *session) listFiles(ctx context.Context, in atPath) (listing, error) {
	out := listing{Lines: []string{}}
	at, err := s.locate(in)
	if err != nil {
		return out, err
	}
	entries, err := s.Client.ListDir(ctx, at.VM, at.Path)
	for _, e := range entries {
		switch {
		case e.IsDir:
			out.add("%s/", e.Name)
		case e.IsSymlink:
			out.add("%s (link)", e.Name)
		default:
			out.add("%s (%d bytes)", e.Name, e.Size)
		}
	}
	return out, err
}

type diffInput struct {
	inVM
	Against string `json:"against,omitempty" jsonschema:"a checkpoint or another VM to take as the old side"`
	Path    string `json:"path,omitempty" jsonschema:"the directory to compare; / by default"`
	Patch   bool   `json:"patch,omitempty" jsonschema:"show the changed lines as a patch, in place of the list"`
}

type diffOutput struct {
	listing
	Patch string `json:"patch,omitempty"`
}

func (s *session) diff(ctx context.Context, in diffInput) (diffOutput, error) {
	out := diffOutput{listing: listing{Lines: []string{}}}
	at, err := s.locate(atPath{in.inVM, cmp.Or(in.Path, "/")})
	req := api.FileDiffRequest{New: at.VM, Path: at.Path}
	if err == nil && in.Against != "" {
		var old object
		if old, err = s.find(in.Against, checkpointKind, vmKind); old.kind == checkpointKind {
			req.Old = "tag:"
		}
		req.Old += old.ref
	}
	if err != nil {
		return out, err
	} else if in.Patch {
		patch := &excerpt{limit: maxText}
		err = s.Client.Patch(ctx, req, patch)
		out.Patch = patch.String()
		return out, err
	}
	changes, err := s.Client.DiffFiles(ctx, req)
	for _, change := range changes {
		out.add("%s %s", change.Kind, change.Path)
	}
	return out, err
}
