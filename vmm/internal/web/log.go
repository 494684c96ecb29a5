package web

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"regexp"
)

const idHeader = "X-Request-Id"

// plainID matches the ids that are safe to echo and to log.
var plainID = regexp.MustCompile(`^[!-~]{1,128}$`)

type idKey struct{}

func requestID(r *http.Request) string {
	if id := r.Header.Get(idHeader); plainID.MatchString(id) {
		return id
	}
	return rand.Text()
}

// WithRequestIDs returns a handler that adds request_id to each line that is
// logged with a request's context.
func WithRequestIDs(h slog.Handler) slog.Handler { return idHandler{h} }

type idHandler struct{ slog.Handler }

func (h idHandler) Handle(ctx context.Context, line slog.Record) error {
	if id, ok := ctx.Value(idKey{}).(string); ok {
		line = line.Clone()
		line.AddAttrs(slog.String("request_id", id))
	}
	return h.Handler.Handle(ctx, line)
}

func (h idHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return idHandler{h.Handler.WithAttrs(attrs)}
}

func (h idHandler) WithGroup(name string) slog.Handler { return idHandler{h.Handler.WithGroup(name)} }
