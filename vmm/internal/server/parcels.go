package server

import (
	"cmp"
	"io"
	"math"
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/web"
)

func (s *server) getParcel(w *web.Reply, r *http.Request) error {
	return w.OK(s.Manager.Parcel(r.Context(), r.PathValue("tag"), w.Progress))
}

func (s *server) readPart(w *web.Reply, r *http.Request) error {
	return w.Stream(bytesType, func(out io.Writer) error {
		return s.Manager.WritePart(r.Context(), r.PathValue("tag"), r.PathValue("digest"), out)
	})
}

func acceptance(r *http.Request) (api.Acceptance, error) {
	replace, badReplace := web.QueryBool(r, "replace", false)
	limit, badLimit := web.QueryInt(r, "max_bytes", 0, 0, math.MaxInt)
	return api.Acceptance{Replace: replace, MaxBytes: int64(limit)}, cmp.Or(badReplace, badLimit)
}

func (s *server) missingParts(w *web.Reply, r *http.Request, p api.Parcel) error {
	terms, err := acceptance(r)
	if err != nil {
		return err
	}
	return w.OK(s.Manager.MissingParts(r.Context(), r.PathValue("tag"), p, terms))
}

func (s *server) importParcel(w *web.Reply, r *http.Request) error {
	body := w.Upload(r, r.Body)
	terms, err := acceptance(r)
	if err != nil {
		return err
	}
	return w.Created(s.Manager.ImportParcel(r.Context(), r.PathValue("tag"), terms, body))
}
