package v1

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

func (h daemonHandlers) events(w *httpapi.Reply, r *http.Request) error {
	changes, stop := h.Feed.Follow()
	defer stop()
	return w.Stream("application/jsonl", func(out io.Writer) error {
		lines := json.NewEncoder(out)
		for next := (api.Change{Kind: api.ChangesBegin}); ; {
			if err := lines.Encode(next); err != nil {
				return err
			}
			select {
			case e, ok := <-changes:
				if next = (api.Change{Kind: string(e.Kind), ID: e.ID, Name: e.Name}); !ok {
					return errs.Unavailable("the caller has fallen behind")
				}
			case <-r.Context().Done():
				return context.Cause(r.Context())
			}
		}
	})
}
