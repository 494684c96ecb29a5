package registry

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// A request is tried so many times in a row, with twice the wait before each.
const attempts, firstWait = 6, 100 * time.Millisecond

func asksForBlob(req *http.Request) bool {
	return req.Method == http.MethodGet && path.Base(path.Dir(original(req).URL.Path)) == "blobs"
}

// A resumingBody asks for the rest of a blob whose download breaks off. Its reader checks the whole.
type resumingBody struct {
	io.ReadCloser
	req  *http.Request
	send func(*http.Request) (*http.Response, error)
	size int64 // negative if it is not known
	// done counts the bytes that were read, and failures the attempts since the last of them.
	done     int64
	failures int
}

func (b *resumingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.done += int64(n); n > 0 {
		b.failures = 0
	}
	if err == nil || errors.Is(err, io.EOF) || b.done == b.size {
		return n, err
	}
	// A registry that is silent again gets no further minute.
	for b.failures < attempts-1 && (b.failures == 0 || !errors.Is(err, errStalled)) {
		if b.failures > 0 && !syncutil.Sleep(b.req.Context(), firstWait<<(b.failures-1)) {
			break
		}
		b.failures++
		again := b.reopen()
		if again == nil {
			return n, nil
		} else if errors.Is(again, errStalled) {
			err = errStalled
		}
	}
	return n, err
}

func (b *resumingBody) reopen() error {
	req := b.req.Clone(b.req.Context())
	span := fmt.Sprintf("%d-", b.done)
	if req.Header.Set("Range", "bytes="+span); b.size > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%s%d", span, b.size-1)) // not every registry takes an open end
	}
	resp, err := b.send(req)
	if err != nil {
		return err
	}
	switch {
	case resp.StatusCode == http.StatusOK: // it serves no ranges
		_, err = io.CopyN(io.Discard, resp.Body, b.done)
	case resp.StatusCode != http.StatusPartialContent || !strings.HasPrefix(resp.Header.Get("Content-Range"), "bytes "+span):
		err = errors.New(resp.Status)
	}
	if err == nil {
		b.ReadCloser, resp.Body = resp.Body, b.ReadCloser
	}
	_ = resp.Body.Close() // only read
	return err
}
