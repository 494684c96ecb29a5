package e2b

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/watchdog"
)

const (
	metadataHeader = "X-Metadata-"
	uploadBuffer   = 128 << 10
)

// isSigned reports whether a URL has the sandbox's signature for an operation, expired or not.
func (b box) isSigned(query url.Values, operation string) bool {
	parts := []string{query.Get("path"), operation, query.Get("username"), b.accessToken()}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	// A "+" that was pasted into a URL reads as a space.
	return equal(strings.ReplaceAll(query.Get("signature"), " ", "+"), "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
}

func operationOf(r *http.Request) string {
	if r.Method == http.MethodPost {
		return "write"
	}
	return "read"
}

// signer returns the id of the sandbox that has signed a request's URL, which names none, or "".
func (s *service) signer(r *http.Request) string {
	if query := r.URL.Query(); query.Has("signature") {
		for _, b := range s.all() {
			if b.isSigned(query, operationOf(r)) {
				return b.id()
			}
		}
	}
	return ""
}

func (c call) hasSignatureOrToken() error {
	query := c.r.URL.Query()
	if !query.Has("signature") {
		return c.hasAccessToken()
	}
	// A signed URL is for any page to use.
	c.w.Header().Set("Access-Control-Allow-Origin", "*")
	expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
	if !c.isSigned(query, operationOf(c.r)) {
		return errUnauthorized("the signature is not this sandbox's for that path, user and operation")
	} else if query.Get("signature_expiration") != "" && (err != nil || expiry < time.Now().Unix()) {
		return errUnauthorized("signature is already expired")
	}
	return nil
}

// transfer calls do with the guest's files, and a timer that it tells of its progress.
func (c call) transfer(do func(context.Context, wire.PlaceClient, *watchdog.Timer) error) error {
	ctx, timer := httpapi.WatchTransfer(c.r.Context(), c.Guests.Launcher.GuestTimeout())
	defer timer.Close()
	return inHTTP(c.Guests.WithAgent(ctx, c.vm.ID, func(ctx context.Context, agent wire.Client) error {
		return do(ctx, wire.PlaceClient{Agent: agent}, timer)
	}))
}

func download(c call) error {
	query := c.r.URL.Query()
	name := path.Base(query.Get("path"))
	c.w.Header().Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": name}))
	return c.w.Stream(cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"), func(out io.Writer) error {
		return c.transfer(func(ctx context.Context, agent wire.PlaceClient, timer *watchdog.Timer) error {
			return agent.ReadPlace(ctx, placeOf(query.Get("username"), query.Get("path")), timer.Writer(out))
		})
	})
}

type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func upload(c call) error {
	var attributes []string
	for name := range c.r.Header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok && key != "" {
			attributes = append(attributes, strings.ToLower(key)+"="+c.r.Header.Get(name))
		}
	}
	query, list := c.r.URL.Query(), c.newList()
	return c.w.OK(list, eachUpload(c.r, c.w.Upload(c.r, c.r.Body), query.Get("path"), func(name string, content io.Reader) error {
		return c.transfer(func(ctx context.Context, agent wire.PlaceClient, timer *watchdog.Timer) error {
			e, err := agent.WritePlace(ctx, placeOf(query.Get("username"), name), attributes, timer.Reader(content))
			if err != nil {
				return err
			}
			return list.add(written{path.Base(e.Path), e.Path, "file", mapOf(e.Attributes)})
		})
	}))
}

func errBadUpload(err error) error { return errs.Invalid("the upload is malformed: %v", err) }

// eachUpload calls write with each file in a request's body. A name, unless empty, is that of the only one.
func eachUpload(r *http.Request, body io.Reader, name string, write func(name string, content io.Reader) error) (err error) {
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return errBadUpload(err)
		}
		body = fullReader{body}
	default:
		return errs.Invalid("the upload's Content-Encoding is %.20q, and may only be gzip", encoding)
	}
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // without one, the body is the file
	if kind != "multipart/form-data" && name == "" {
		return errs.Invalid("path is required in the query")
	} else if kind != "multipart/form-data" {
		return write(name, body)
	}
	parts := multipart.NewReader(bufio.NewReaderSize(body, uploadBuffer), parameters["boundary"])
	for files := 0; ; {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) && files > 0 {
			return nil
		} else if errors.Is(err, io.EOF) {
			return errs.Invalid(`the upload has no part named "file"`)
		} else if err != nil {
			return errBadUpload(err)
		} else if part.FormName() != "file" {
			continue
		}
		// The file's name is its whole path, which [multipart.Part.FileName] would cut.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FormName has read it
		if files++; name != "" && files > 1 || name == "" && disposition["filename"] == "" {
			return errs.Invalid("give either path and one file, or each file's path as its filename")
		} else if err := write(cmp.Or(name, disposition["filename"]), fullReader{part}); err != nil {
			return err
		}
	}
}

// A fullReader joins a decoder's small pieces, since each would cost the guest an interrupt.
type fullReader struct{ r io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.r.Read(p[n:])
		n += more
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = errBadUpload(err)
	}
	return n, err
}
