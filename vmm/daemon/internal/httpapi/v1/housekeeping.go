package v1

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

func (h daemonHandlers) stats(w *httpapi.Reply, r *http.Request) error {
	return w.OK(h.Housekeeping.Stats(r.Context(), r.URL.Query()["sandbox"]))
}

func (h daemonHandlers) diskUsage(w *httpapi.Reply, r *http.Request) error {
	return w.OK(h.Housekeeping.DiskUsage(r.Context()))
}

func (h daemonHandlers) prune(w *httpapi.Reply, r *http.Request, req api.PruneRequest) error {
	return w.OK(h.Housekeeping.Prune(r.Context(), req))
}

func (h daemonHandlers) removeMany(w *httpapi.Reply, r *http.Request, req api.RemoveRequest) error {
	return w.OK(h.Housekeeping.RemoveVMs(r.Context(), req))
}

// minLeasePrefix keeps a lease from covering what others have named.
const minLeasePrefix = 12

func (h daemonHandlers) lease(w *httpapi.Reply, r *http.Request, req api.LeaseRequest) error {
	if len(req.Prefix) < minLeasePrefix {
		return errs.Invalid("prefix must have at least %d characters, of which some should be random", minLeasePrefix)
	}
	return w.Stream("text/plain", func(out io.Writer) error {
		if _, err := io.WriteString(out, "held\n"); err != nil {
			return err
		}
		<-r.Context().Done()
		if cause := context.Cause(r.Context()); errors.Is(cause, errs.ErrShuttingDown) {
			return cause
		}
		return h.Housekeeping.RemoveNamed(context.WithoutCancel(r.Context()), req.Prefix)
	})
}
