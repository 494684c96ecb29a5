package registry

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// A cutWriter hangs up after so many bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
	sent *atomic.Int64
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, _ := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.sent.Add(int64(n))
	if w.left -= n; n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func TestADownloadGoesOnWhereItBrokeOff(t *testing.T) {
	const piece = 1000
	content := []byte(strings.Repeat("0123456", 3*piece))
	for _, ranges := range []bool{true, false} {
		var requests, sent atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n, cut := int(requests.Add(1)), &cutWriter{w, piece, &sent}
			if n == 3 {
				http.Error(w, "away", http.StatusServiceUnavailable)
				return
			} else if !ranges {
				r.Header.Del("Range")
				cut.left = n * 5 * piece
			}
			http.ServeContent(cut, r, "", time.Time{}, bytes.NewReader(content))
		}))
		defer server.Close()
		resp, err := (&http.Client{Transport: usersGuard(server.Client().Transport, timeout)}).Get(server.URL + "/v2/app/blobs/" + digest)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if got, err := io.ReadAll(resp.Body); err != nil || !bytes.Equal(got, content) || ranges && sent.Load() != int64(len(content)) {
			t.Errorf("with ranges %t: got %d bytes of the %d that were sent, and %v", ranges, len(got), sent.Load(), err)
		}
	}
}

func TestARefusedPushNamesItsCause(t *testing.T) {
	ref, _ := Parse("localhost:1/team/app:1") // it is well formed
	for want, refusal := range map[string]*transport.Error{
		"has no repository team/app": {StatusCode: http.StatusNotFound, Request: httptest.NewRequest(http.MethodPost, "/v2/team/app/blobs/uploads/", nil)},
		`unknown media type"); it may take only container images`: {
			StatusCode: http.StatusBadRequest, Request: httptest.NewRequest(http.MethodPut, "/v2/team/app/manifests/1", nil),
			Errors: []transport.Diagnostic{{Message: "manifest invalid", Detail: "unknown media type"}},
		},
	} {
		wantError(t, Explain(ref, refusal), want)
	}
}
