package v1

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/watchdog"
)

const bytesType = "application/octet-stream"

func guestPath(r *http.Request) (string, error) {
	path := r.URL.Query().Get("path")
	if path == "" {
		return "", errs.Invalid("path is required in the query, URL-encoded")
	}
	return path, nil
}

// orNotFound makes a 404 of what a guest says that it does not have.
func orNotFound(err error) error {
	if guestErr, ok := errors.AsType[*wire.GuestError](err); ok && errors.Is(guestErr, fs.ErrNotExist) {
		return errs.NotFound("%v", err)
	}
	return err
}

func (h guestHandlers) readFile(w *httpapi.Reply, r *http.Request) error {
	return h.download(w, r, bytesType, wire.Client.ReadFile)
}

func (h guestHandlers) readArchive(w *httpapi.Reply, r *http.Request) error {
	read := wire.Client.ReadTar
	if sparse, err := httpapi.QueryBool(r, "sparse", false); err != nil {
		return err
	} else if sparse {
		read = wire.Client.ReadSparseTar
	}
	return h.download(w, r, "application/x-tar", read)
}

func (h guestHandlers) writeFile(w *httpapi.Reply, r *http.Request) error {
	return h.upload(w, r, false)
}

func (h guestHandlers) writeArchive(w *httpapi.Reply, r *http.Request) error {
	return h.upload(w, r, true)
}

// transfer calls do with the guest's agent, and a timer that it tells of its progress.
func (h guestHandlers) transfer(r *http.Request, access sandbox.Access, do func(context.Context, wire.Client, *watchdog.Timer) error) error {
	ctx, timer := httpapi.WatchTransfer(r.Context(), h.Launcher.GuestTimeout())
	defer timer.Close()
	return h.Guests.WithFiles(ctx, r.PathValue("id"), access, func(ctx context.Context, agent wire.Client) error { return do(ctx, agent, timer) })
}

func (h guestHandlers) download(w *httpapi.Reply, r *http.Request, contentType string, read func(wire.Client, context.Context, string, io.Writer) error) error {
	path, err := guestPath(r)
	if err != nil {
		return err
	}
	return orNotFound(w.Stream(contentType, func(out io.Writer) error {
		return h.transfer(r, sandbox.ReadFiles, func(ctx context.Context, agent wire.Client, timer *watchdog.Timer) error {
			return read(agent, ctx, path, timer.Writer(out))
		})
	}))
}

func (h guestHandlers) upload(w *httpapi.Reply, r *http.Request, archive bool) error {
	body := w.Upload(r, r.Body)
	path, err := guestPath(r)
	if err != nil {
		return err
	}
	to := wire.Destination{Path: path, Owner: r.URL.Query().Get("owner"), Archive: archive}
	if to.Parents, err = httpapi.QueryBool(r, "parents", false); err != nil {
		return err
	}
	return w.NoContent(h.transfer(r, sandbox.WriteFiles, func(ctx context.Context, agent wire.Client, timer *watchdog.Timer) error {
		return wire.TreeClient{Agent: agent}.Put(ctx, to, timer.Reader(body))
	}))
}

func (h guestHandlers) listDir(w *httpapi.Reply, r *http.Request) error {
	path, err := guestPath(r)
	if err != nil {
		return err
	}
	return orNotFound(w.OK(h.Guests.ListDir(r.Context(), r.PathValue("id"), path)))
}
