package server

import (
	"net/http"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func (s *server) listSnapshots(w *reply, _ *http.Request) error { return w.ok(s.Manager.Snapshots()) }

func (s *server) getSnapshot(w *reply, r *http.Request) error {
	return w.ok(s.Manager.Snapshot(r.PathValue("tag")))
}

func (s *server) removeSnapshot(w *reply, r *http.Request) error {
	return w.noContent(s.Manager.RemoveSnapshot(r.PathValue("tag")))
}

func (s *server) diff(w *reply, r *http.Request) error {
	return w.ok(s.Manager.Diff(r.Context(), r.PathValue("tag"), r.PathValue("other")))
}

func (s *server) compact(w *reply, r *http.Request) error {
	req, err := decode[api.CompactRequest](r.Body)
	if err != nil {
		return err
	}
	return w.ok(s.Manager.Compact(r.Context(), r.PathValue("tag"), req, w.progress))
}

func (s *server) verify(w *reply, r *http.Request) error {
	req, err := decode[api.VerifyRequest](r.Body)
	if err != nil {
		return err
	}
	return w.ok(s.Manager.Verify(r.Context(), req, w.progress))
}

func (s *server) listImages(w *reply, _ *http.Request) error { return w.ok(s.Manager.Images()) }

func (s *server) importImage(w *reply, r *http.Request) error {
	src := newUpload(w, r, r.Body)
	return w.created(s.Manager.ImportImage(r.Context(), r.PathValue("name"), src, w.progress))
}

func (s *server) removeImage(w *reply, r *http.Request) error {
	return w.noContent(s.Manager.RemoveImage(r.PathValue("name")))
}
