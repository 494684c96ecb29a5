package v1

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/watchdog"
)

func (h guestHandlers) listTree(w *httpapi.Reply, r *http.Request) error {
	return h.download(w, r, bytesType, func(agent wire.Client, ctx context.Context, dir string, out io.Writer) error {
		return wire.TreeClient{Agent: agent}.ListTree(ctx, dir, time.Time{}, out)
	})
}

func (h guestHandlers) readTree(w *httpapi.Reply, r *http.Request) error {
	return h.exchange(w, r, sandbox.ReadFiles, func(ctx context.Context, agent wire.TreeClient, dir string, in io.Reader, out io.Writer) error {
		digests, err := httpapi.QueryBool(r, "digests", false)
		if err != nil {
			return err
		}
		return agent.ReadTree(ctx, dir, digests, in, out)
	})
}

func (h guestHandlers) writeTree(w *httpapi.Reply, r *http.Request) error {
	return h.exchange(w, r, sandbox.WriteFiles, func(ctx context.Context, agent wire.TreeClient, dir string, in io.Reader, out io.Writer) error {
		return agent.WriteTree(ctx, dir, r.URL.Query().Get("owner"), in, out)
	})
}

// exchange streams a request's body to a guest, and then the guest's output back.
func (h guestHandlers) exchange(w *httpapi.Reply, r *http.Request, access sandbox.Access, call func(context.Context, wire.TreeClient, string, io.Reader, io.Writer) error) error {
	body := w.Upload(r, r.Body)
	dir, err := guestPath(r)
	if err != nil {
		return err
	}
	return orNotFound(w.Stream(bytesType, func(out io.Writer) error {
		return h.transfer(r, access, func(ctx context.Context, agent wire.Client, timer *watchdog.Timer) error {
			return call(ctx, wire.TreeClient{Agent: agent}, dir, timer.Reader(body), timer.Writer(out))
		})
	}))
}

func fileDiffRequest(r *http.Request) api.FileDiffRequest {
	query := r.URL.Query()
	return api.FileDiffRequest{Old: query.Get("old"), New: query.Get("new"), Path: query.Get("path")}
}

func (h guestHandlers) diffFiles(w *httpapi.Reply, r *http.Request) error {
	return w.OK(h.FileDiffs.List(r.Context(), fileDiffRequest(r), w.Progress))
}

func (h guestHandlers) patch(w *httpapi.Reply, r *http.Request) error {
	return w.Stream(bytesType, func(out io.Writer) error { return h.FileDiffs.Patch(r.Context(), fileDiffRequest(r), out) })
}
