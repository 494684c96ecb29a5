package wire

import (
	"context"
	"io"
	"syscall"
	"time"
)

// ErrUnknownUser matches the error for a user or a group that the guest does not have.
const ErrUnknownUser = syscall.EUSERS

// Places is the part of a [Handler] that works on files as one user sees them. It does so with root's rights, and
// gives that user what it makes. [PlaceClient] has the same methods, and describes them.
type Places interface {
	StatPlace(ctx context.Context, at Place) (Entry, error)
	MakeDir(ctx context.Context, at Place) (Entry, error)
	MovePlace(ctx context.Context, at Place, to string) (Entry, error)
	RemovePlace(ctx context.Context, at Place) error
	ListPlace(ctx context.Context, at Place, depth int, use func([]Entry) error) error
	ReadPlace(ctx context.Context, at Place, w io.Writer) error
	WritePlace(ctx context.Context, at Place, attributes []string, r io.Reader) (Entry, error)
	WatchPlace(ctx context.Context, at Place, o WatchOptions, use func([]Change) error) error
}

// A PlaceClient makes the calls of [Places].
type PlaceClient struct{ Agent Client }

// A Place is a path as a user means it. One that is relative or begins with ~ starts from the user's home, and an
// empty one is the image's working directory, or else that home.
type Place struct {
	// User is by default the image's. If that names none it is Fallback, provided that the guest has such a user.
	User, Fallback, Path string
	// Namespace begins the names of the extended attributes that the call reads and writes, such as "user.app.".
	Namespace string
}

// An Entry describes a file. For a symbolic link, Mode is that of its target, if it has one.
type Entry struct {
	Path         string // absolute
	Mode         uint32 // as stat(2) gives it
	Size         int64
	Owner, Group string
	Modified     time.Time
	// Target is where a symbolic link leads, and empty for any other file.
	Target string
	// Attributes holds KEY=VALUE pairs, without their namespace.
	Attributes []string
}

func entryFields(c *codec, e *Entry) {
	text(c, &e.Path)
	number(c, &e.Mode)
	number(c, &e.Size)
	text(c, &e.Owner)
	text(c, &e.Group)
	instant(c, &e.Modified)
	text(c, &e.Target)
	list(c, &e.Attributes, text)
}

func (e *Entry) fields(c *codec) { entryFields(c, e) }

// An Operation is what has happened to a file.
type Operation int

// The operations. The values are part of the protocol.
const (
	// Watching is the first change of a watch, and says that no later one is missed.
	Watching Operation = iota
	Created
	Written
	Removed
	// Renamed is for the old name. The new one is Created.
	Renamed
	ModeChanged
)

// A Change is an event of [PlaceClient.WatchPlace].
type Change struct {
	Operation Operation
	// Name is relative to the directory that is watched.
	Name string
	// Entry has no Path if it was not asked for, or the file is gone.
	Entry Entry
}

func changeFields(c *codec, change *Change) {
	number(c, &change.Operation)
	text(c, &change.Name)
	change.Entry.fields(c)
}

// WatchOptions say how much a watch reports.
type WatchOptions struct{ Recursive, Entries bool }

type placeRequest struct {
	Place
	WatchOptions
	to         string
	depth      int
	attributes []string
}

func (r *placeRequest) fields(c *codec) {
	text(c, &r.User)
	text(c, &r.Fallback)
	text(c, &r.Path)
	text(c, &r.Namespace)
	flag(c, &r.Recursive)
	flag(c, &r.Entries)
	text(c, &r.to)
	number(c, &r.depth)
	list(c, &r.attributes, text)
}

func (c PlaceClient) do(ctx context.Context, r placeRequest, cl call) error {
	cl.request = r.fields
	return c.Agent.doIfCapable(ctx, CanPlaces, cl)
}

func (c PlaceClient) entry(ctx context.Context, k kind, r placeRequest, input io.Reader) (Entry, error) {
	var e Entry
	err := c.do(ctx, r, call{kind: k, response: e.fields, input: input})
	return e, err
}

// StatPlace describes a file.
func (c PlaceClient) StatPlace(ctx context.Context, at Place) (Entry, error) {
	return c.entry(ctx, kindStatPlace, placeRequest{Place: at}, nil)
}

// MakeDir makes a directory and its parents. If it exists, the error matches [syscall.EEXIST].
func (c PlaceClient) MakeDir(ctx context.Context, at Place) (Entry, error) {
	return c.entry(ctx, kindMakeDir, placeRequest{Place: at}, nil)
}

// MovePlace renames a file, and makes the parents of its new name.
func (c PlaceClient) MovePlace(ctx context.Context, at Place, to string) (Entry, error) {
	return c.entry(ctx, kindMovePlace, placeRequest{Place: at, to: to}, nil)
}

// RemovePlace removes a file, or a directory with all that is in it. It need not exist.
func (c PlaceClient) RemovePlace(ctx context.Context, at Place) error {
	return c.do(ctx, placeRequest{Place: at}, call{kind: kindRemovePlace})
}

// ListPlace calls use with what lies up to so many levels below a directory: by name, and depth first.
func (c PlaceClient) ListPlace(ctx context.Context, at Place, depth int, use func(Entry) error) error {
	return c.do(ctx, placeRequest{Place: at, depth: depth}, call{kind: kindListPlace, item: each(entryFields, use)})
}

// ReadPlace is [Client.ReadFile] for a place.
func (c PlaceClient) ReadPlace(ctx context.Context, at Place, w io.Writer) error {
	return c.do(ctx, placeRequest{Place: at}, call{kind: kindReadPlace, stdout: w})
}

// WritePlace is [Client.WriteFile] for a place, and makes its parents. The attributes replace the file's own.
func (c PlaceClient) WritePlace(ctx context.Context, at Place, attributes []string, r io.Reader) (Entry, error) {
	return c.entry(ctx, kindWritePlace, placeRequest{Place: at, attributes: attributes}, r)
}

// WatchPlace calls use with each change in a directory, until ctx ends.
func (c PlaceClient) WatchPlace(ctx context.Context, at Place, o WatchOptions, use func(Change) error) error {
	return c.do(ctx, placeRequest{Place: at, WatchOptions: o}, call{kind: kindWatchPlace, item: each(changeFields, use)})
}

func (s *session) place(ctx context.Context, h Places, payload []byte) (_ message, err error) {
	var r placeRequest
	if err := decode(payload, r.fields); err != nil {
		return nil, err
	}
	var e Entry
	switch ctx = s.listen(ctx); s.kind {
	case kindStatPlace:
		e, err = h.StatPlace(ctx, r.Place)
	case kindMakeDir:
		e, err = h.MakeDir(ctx, r.Place)
	case kindMovePlace:
		e, err = h.MovePlace(ctx, r.Place, r.to)
	case kindWritePlace:
		e, err = h.WritePlace(ctx, r.Place, r.attributes, s.input)
	case kindRemovePlace:
		return nil, h.RemovePlace(ctx, r.Place)
	case kindReadPlace:
		return nil, h.ReadPlace(ctx, r.Place, s.stdout())
	case kindListPlace:
		return nil, h.ListPlace(ctx, r.Place, r.depth, func(entries []Entry) error { return sendItems(s, entryFields, entries...) })
	default:
		return nil, h.WatchPlace(ctx, r.Place, r.WatchOptions, func(changes []Change) error { return sendItems(s, changeFields, changes...) })
	}
	return e.fields, err
}
