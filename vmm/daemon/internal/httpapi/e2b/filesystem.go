package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

// metadataNamespace begins the extended attributes that hold a file's metadata.
const metadataNamespace = "user.e2b."

func (s *service) filesystemRoutes() []httpapi.Route {
	const service = "filesystem.Filesystem/"
	return []httpapi.Route{
		unary(s, service+"Stat", withEntry(wire.PlaceClient.StatPlace)),
		unary(s, service+"MakeDir", withEntry(wire.PlaceClient.MakeDir)),
		unary(s, service+"Move", move),
		unary(s, service+"ListDir", listDir),
		unary(s, service+"Remove", remove),
		streaming(s, service+"WatchDir", watchDir),
		unary(s, service+"CreateWatcher", createWatcher),
		unary(s, service+"GetWatcherEvents", getWatcherEvents),
		unary(s, service+"RemoveWatcher", removeWatcher),
	}
}

// A pathRequest is that of any method for a path.
type pathRequest struct {
	Path                    string
	Depth                   int
	Recursive, IncludeEntry bool
}

func placeOf(user, path string) wire.Place {
	return wire.Place{User: user, Fallback: defaultUser, Path: path, Namespace: metadataNamespace}
}

type entry struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type"`
	Size          int64             `json:"size,string"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func entryOf(e wire.Entry) *entry {
	if e.Path == "" {
		return nil
	}
	mode, kind := fs.FileMode(e.Mode).Perm(), "FILE_TYPE_FILE"
	switch e.Mode & syscall.S_IFMT {
	case syscall.S_IFDIR:
		mode, kind = mode|fs.ModeDir, "FILE_TYPE_DIRECTORY"
	case syscall.S_IFLNK:
		mode, kind = mode|fs.ModeSymlink, "FILE_TYPE_SYMLINK"
	}
	// JSON has no form for other years.
	if e.Modified = e.Modified.UTC(); e.Modified.Year() < 1 || e.Modified.Year() > 9999 {
		e.Modified = time.Time{}
	}
	return &entry{path.Base(e.Path), e.Path, kind, e.Size, mode.Perm(), mode.String(), e.Owner, e.Group, e.Modified, e.Target, e.Target != "", mapOf(e.Attributes)}
}

// withEntry returns a method that responds with the entry which a call returns.
func withEntry(do func(wire.PlaceClient, context.Context, wire.Place) (wire.Entry, error)) func(call, pathRequest) (any, error) {
	return func(c call, req pathRequest) (any, error) {
		var e wire.Entry
		err := c.ask(func(ctx context.Context, agent wire.Client) (err error) {
			e, err = do(wire.PlaceClient{Agent: agent}, ctx, placeOf(c.user(), req.Path))
			return err
		})
		return map[string]any{"entry": entryOf(e)}, err
	}
}

func move(c call, req struct{ Source, Destination string }) (any, error) {
	if req.Source == "" || req.Destination == "" {
		return nil, errs.Invalid("source and destination are required")
	}
	return withEntry(func(agent wire.PlaceClient, ctx context.Context, from wire.Place) (wire.Entry, error) {
		return agent.MovePlace(ctx, from, req.Destination)
	})(c, pathRequest{Path: req.Source})
}

func listDir(c call, req pathRequest) (any, error) {
	list := c.newList()
	return map[string]any{"entries": list}, c.ask(func(ctx context.Context, agent wire.Client) error {
		return wire.PlaceClient{Agent: agent}.ListPlace(ctx, placeOf(c.user(), req.Path), cmp.Or(req.Depth, 1), func(e wire.Entry) error { return list.add(entryOf(e)) })
	})
}

func remove(c call, req pathRequest) (any, error) {
	return none{}, c.follow(func(ctx context.Context, agent wire.Client) error {
		return wire.PlaceClient{Agent: agent}.RemovePlace(ctx, placeOf(c.user(), req.Path))
	})
}
