package httpapi

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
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

// rejectionLevel makes a warning of one caller a second that was not let in, so
// that such callers cannot push the audit lines out of a bounded log.
func (s *server) rejectionLevel() slog.Level {
	if now := time.Now().Unix(); s.lastRejection.Swap(now) != now {
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

// errorLog takes the lines that net/http logs.
type errorLog struct{ server *server }

func (l errorLog) Write(p []byte) (int, error) {
	line, level := strings.TrimSpace(string(p)), slog.LevelError
	if strings.Contains(line, "TLS handshake") {
		level = l.server.rejectionLevel()
	}
	l.server.Log.Log(context.Background(), level, line)
	return len(p), nil
}

// record logs a request's path but never its query, its other headers or its
// body, which may hold tokens and secrets.
func (s *server) record(l Listener, r *http.Request, route Route, status int, err error, took time.Duration) {
	s.Observe(route.Pattern, status, took)
	attrs := []any{
		"method", fmt.Sprintf("%.16s", r.Method), "path", wire.Printable(fmt.Sprintf("%.256s", r.URL.Path)),
		"status", status, "took_us", api.Micros(took), "listener", l.Name,
	}
	if _, _, notTCP := net.SplitHostPort(r.RemoteAddr); notTCP == nil {
		attrs = append(attrs, "caller", r.RemoteAddr)
	}
	level := slog.LevelDebug
	switch {
	case err != nil && status == http.StatusInternalServerError:
		level, attrs = slog.LevelError, append(attrs, "error", Describe(err).Message)
	case status == http.StatusBadGateway && route.has(Public): // anyone can cause it
		level = s.rejectionLevel()
	case err != nil && (status == http.StatusServiceUnavailable || status == http.StatusBadGateway):
		level, attrs = slog.LevelWarn, append(attrs, "error", Describe(err).Message)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		level = s.rejectionLevel()
	case route.Pattern != "" && (r.Method != http.MethodGet && r.Method != http.MethodHead || route.has(Audited)):
		level = slog.LevelInfo
	}
	s.Log.Log(r.Context(), level, "request", attrs...)
}
