package v1

import (
	"cmp"
	"io"
	"math"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

func (h storeHandlers) getParcel(w *httpapi.Reply, r *http.Request) error {
	withEnv, err := httpapi.QueryBool(r, "with_env", false)
	if err != nil {
		return err
	}
	return w.OK(h.Transfers.Describe(r.Context(), r.PathValue("tag"), withEnv, w.Progress))
}

func (h storeHandlers) readPart(w *httpapi.Reply, r *http.Request) error {
	return h.readParts(w, r, api.PartsRequest{Digests: []string{r.PathValue("digest")}})
}

func (h storeHandlers) readParts(w *httpapi.Reply, r *http.Request, req api.PartsRequest) error {
	return w.Stream(bytesType, func(out io.Writer) error {
		return h.Transfers.WriteParts(r.Context(), r.PathValue("tag"), req.Digests, out)
	})
}

func acceptance(r *http.Request) (api.Acceptance, error) {
	replace, badReplace := httpapi.QueryBool(r, "replace", false)
	limit, badLimit := httpapi.QueryInt(r, "max_bytes", 0, 0, math.MaxInt)
	return api.Acceptance{Replace: replace, MaxBytes: int64(limit), LazyFrom: r.URL.Query().Get("lazy_from")}, cmp.Or(badReplace, badLimit)
}

// missingParts takes a description in JSON, or the start of an import's stream.
func (h storeHandlers) missingParts(w *httpapi.Reply, r *http.Request) error {
	terms, err := acceptance(r)
	if err != nil {
		return err
	}
	if r.Header.Get("Content-Type") == bytesType {
		return w.OK(h.Transfers.MissingAfter(r.Context(), r.PathValue("tag"), terms, w.Upload(r, r.Body)))
	}
	p, err := httpapi.Decode[api.Parcel](w, r)
	if err != nil {
		return err
	}
	return w.OK(h.Transfers.Missing(r.Context(), r.PathValue("tag"), p, terms))
}

func (h storeHandlers) importParcel(w *httpapi.Reply, r *http.Request) error {
	body := w.Upload(r, r.Body)
	terms, err := acceptance(r)
	if err != nil {
		return err
	}
	return w.Created(h.Transfers.Import(r.Context(), r.PathValue("tag"), terms, body))
}

func (h storeHandlers) renewPull(w *httpapi.Reply, r *http.Request, req api.PullRequest) error {
	return w.OK(h.Pulls.Renew(r.Context(), req))
}
