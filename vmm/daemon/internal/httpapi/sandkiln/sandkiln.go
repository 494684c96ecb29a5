// Package sandkiln serves the routes that sandkiln's clients speak. It keeps
// no state of its own: sandkiln's tags are labels, its snapshot ids
// are tags, and the snapshots in its history are checkpoints.
package sandkiln

import (
	"context"
	"net/http"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/guests"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/history"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
)

// Config is what the routes need.
type Config struct {
	*Service
	Guests  guests.Service
	Pools   *pool.Service
	Images  *images.Service
	History *history.Log

	Status      func() (api.Status, error)
	AuthEnabled bool
	// Created returns how many sandboxes the daemon has made.
	Created func() int64
	// Space measures the store's file system.
	Space func(context.Context) (total, free int64, err error)
}

type adapter struct{ Config }

// guestHandlers serve commands and files in a guest.
type guestHandlers struct{ Guests guests.Service }

// What ramify lacks, in the words of its errors.
const (
	noTunnels = "use a preview, a published port or an allow rule for the host"
	noDrives  = "a guest has only its root disk"
)

// Dialect returns sandkiln's routes, which take a bearer token and send only an error's message.
func Dialect(cfg Config) httpapi.Dialect {
	return httpapi.Dialect{Routes: adapter{cfg}.routes(), Authenticate: httpapi.Bearer, ErrorBody: errorBody, Rewrite: findPreview}
}

func errorBody(e api.Error) any { return object{"error": e.Message} }

func (a adapter) routes() []httpapi.Route {
	on, guests := httpapi.On, guestHandlers{a.Guests}
	routes := []httpapi.Route{
		on("GET /status", a.status, httpapi.Unlimited),

		on("POST /sandboxes", httpapi.JSON(a.create)),
		on("GET /sandboxes", a.list, httpapi.Unlimited),
		on("GET /sandboxes/history", a.history),
		on("GET /sandboxes/by-name/{name}", a.byName, httpapi.Preferred),
		on("POST /sandboxes/get-or-create", httpapi.JSON(a.getOrCreate)),
		on("DELETE /sandboxes/{id}", a.stop, httpapi.Unlimited),

		on("POST /sandboxes/{id}/exec", httpapi.JSON(guests.exec)),
		on("POST /sandboxes/{id}/exec-stream", httpapi.JSON(guests.startSession)),
		on("GET /sandboxes/{id}/exec-stream", guests.listSessions),
		on("GET /sandboxes/{id}/exec-stream/{session}/logs", guests.sessionLogs, httpapi.Socket),
		on("GET /sandboxes/{id}/pty", guests.pty, httpapi.Socket, httpapi.Audited),

		on("POST /sandboxes/{id}/read-file", httpapi.JSON(guests.readFile)),
		on("POST /sandboxes/{id}/write-file", guests.writeFile),
		on("POST /sandboxes/{id}/chmod", httpapi.JSON(guests.chmod)),
		on("POST /sandboxes/{id}/chown", httpapi.JSON(guests.chown)),
		on("POST /sandboxes/{id}/mkdir", httpapi.JSON(guests.mkdir)),
		on("POST /sandboxes/{id}/truncate", httpapi.JSON(guests.truncate)),
		on("POST /sandboxes/{id}/rename", httpapi.JSON(guests.rename)),
		on("POST /sandboxes/{id}/copy", httpapi.JSON(guests.copy)),
		on("POST /sandboxes/{id}/symlink", httpapi.JSON(guests.symlink)),
		on("POST /sandboxes/{id}/readlink", httpapi.JSON(guests.readlink)),
		on("POST /sandboxes/{id}/list-dir", httpapi.JSON(guests.listDir)),

		on("POST /sandboxes/{id}/snapshot", httpapi.Drained(a.snapshot)),
		on("GET /snapshots", a.listSnapshots),
		on("POST /snapshots/{tag}/resume", httpapi.Drained(a.resume)),
		on("POST /snapshots/{tag}/fork", httpapi.Drained(a.fork)),
		on("DELETE /snapshots/{tag}", a.deleteSnapshot),
		on("GET /snapshots/history", a.listCheckpoints),
		on("POST /snapshots/history/{tag}/restore", httpapi.Drained(a.restore)),
		on("DELETE /snapshots/history/{tag}", a.deleteCheckpoint),

		on("POST /pools", httpapi.JSON(a.createPool)),
		on("GET /pools", a.listPools),
		on("DELETE /pools/{name}", a.deletePool),
		on("POST /images", httpapi.JSON(a.addImage)),
		on("GET /images", a.listImages),
		on("DELETE /images/{name}", a.deleteImage),

		on("GET /drives", a.emptyList("drives")),
		on("GET /sandboxes/{id}/mounts", a.emptyList("mounts")),
		on("GET /sandboxes/{id}/tunnel", a.emptyList("tunnels")),
		on("GET /sandboxes/{id}/tunnels", a.emptyList("tunnels")),
		previewRoute(a.preview),
		on("ANY /sandboxes/{id}/tunnel/{rest...}", notImplemented("tunnels", noTunnels), httpapi.TokenInQuery),
		on("ANY /sandboxes/{id}/tunnels/{rest...}", notImplemented("tunnels", noTunnels), httpapi.TokenInQuery),
		on("ANY /sandboxes/{id}/mounts/{rest...}", notImplemented("mounts", noDrives)),
		on("ANY /drives/{rest...}", notImplemented("drives", noDrives)),
	}
	for i, route := range routes {
		if strings.Contains(route.Pattern, "{id}") {
			routes[i].Handle = a.unlessEnded(route.Handle)
		}
	}
	return routes
}

// unlessEnded makes the failure of a sandbox whose guest has ended a 404, since sandkiln keeps no such sandbox.
func (a adapter) unlessEnded(handle httpapi.Handler) httpapi.Handler {
	return func(w *httpapi.Reply, r *http.Request) error {
		err := handle(w, r)
		if err == nil {
			return nil
		}
		if s, absent := a.VMs.Get(r.PathValue("id")); absent == nil && s.State != api.StateRunning {
			return errs.NotFound("sandbox %s has ended (%s: %s)", s.ID, s.State, s.Reason)
		}
		return err
	}
}

// emptyList serves the list of a thing that ramify lacks.
func (a adapter) emptyList(key string) httpapi.Handler {
	return func(w *httpapi.Reply, r *http.Request) (err error) {
		if id := r.PathValue("id"); id != "" {
			_, err = a.VMs.Get(id)
		}
		return w.OK(object{key: []any{}}, err)
	}
}

func unsupported(what, why string) error {
	return httpapi.Errorf(http.StatusNotImplemented, api.CodeInvalid, "ramify does not support %s: %s", what, why)
}

func notImplemented(what, why string) httpapi.Handler {
	return func(*httpapi.Reply, *http.Request) error { return unsupported(what, why) }
}

// An object is a response too small to have a type.
type object = map[string]any

// orNull makes a zero value null, which is how sandkiln says that there is none.
func orNull[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

type status struct {
	Version       string   `json:"version"`
	UptimeSecs    int64    `json:"uptime_secs"`
	AuthEnabled   bool     `json:"auth_enabled"`
	JailerEnabled bool     `json:"jailer_enabled"`
	Counts        counts   `json:"counts"`
	CreatedTotal  int64    `json:"sandboxes_created_total"`
	Disk          []disk   `json:"disk"`
	Warnings      []string `json:"warnings"`
	// sandkiln's clients need these, which stay zero: a guest has no tap device and no copy of its image.
	TapPool struct {
		Size  int `json:"size"`
		Free  int `json:"free"`
		InUse int `json:"in_use"`
	} `json:"tap_pool"`
	RootfsClones struct {
		Reflink int `json:"reflink"`
		Copy    int `json:"copy"`
	} `json:"rootfs_clones"`
}

type counts struct {
	Sandboxes   int `json:"sandboxes"`
	Snapshots   int `json:"held_snapshots"`
	Checkpoints int `json:"retired_checkpoints"`
	Pools       int `json:"pools"`
	Warm        int `json:"pool_warm_ready"`
}

type disk struct {
	Path       string `json:"path"`
	TotalBytes int64  `json:"total_bytes"`
	FreeBytes  int64  `json:"free_bytes"`
}

func (a adapter) status(w *httpapi.Reply, r *http.Request) error {
	now, err := a.Status()
	if err != nil {
		return err
	}
	checkpoints, err := a.Checkpoints()
	if err != nil {
		return err
	}
	s := status{
		Version: now.Version, UptimeSecs: now.UptimeSecs, AuthEnabled: a.AuthEnabled,
		Counts:       counts{now.RunningSandboxes, now.Snapshots, len(checkpoints), now.Pools, now.WarmSandboxes},
		CreatedTotal: a.Created(), Disk: []disk{}, Warnings: append([]string{}, now.Warnings...),
	}
	if total, free, err := a.Space(r.Context()); err != nil {
		s.Warnings = append(s.Warnings, err.Error())
	} else {
		s.Disk = append(s.Disk, disk{now.SnapshotRoot, total, free})
	}
	if !now.RunsLinux {
		s.Warnings = append(s.Warnings, "this host cannot run Linux guests; `ramify doctor` says why")
	}
	return w.OK(s, nil)
}
