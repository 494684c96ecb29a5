package e2b

import (
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"regexp"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

// maxReplies is how many idempotency keys are remembered.
const maxReplies = 10000

var idempotencyKey = regexp.MustCompile(`^[!-~]{1,255}$`)

// A replyTable keeps the replies to requests that have an Idempotency-Key. The zero value is empty.
type replyTable struct {
	mu     sync.Mutex
	byKey  map[string]*reply // guarded by mu
	oldest []string          // guarded by mu; the keys of those that are done
}

type reply struct {
	request [sha256.Size]byte
	body    any // nil while the request is under way
}

// do calls work unless a request with the same key in that scope has succeeded, and then returns its result.
func (t *replyTable) do(r *http.Request, scope string, request []byte, work func() (any, error)) (any, error) {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return work()
	} else if !idempotencyKey.MatchString(key) {
		return nil, errs.Invalid("an Idempotency-Key has up to 255 characters of printable ASCII")
	}
	key = scope + " " + key
	entry := &reply{request: sha256.Sum256(append([]byte(r.URL.Path+" "), request...))}
	if earlier, seen := t.begin(key, entry); seen && earlier.request != entry.request {
		return nil, errs.Conflict("another request has had this Idempotency-Key; give each its own")
	} else if seen && earlier.body == nil {
		return nil, errs.Conflict("the request with this Idempotency-Key is still under way")
	} else if seen {
		return earlier.body, nil
	}
	body, err := work()
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		delete(t.byKey, key)
		return nil, err
	}
	if entry.body, t.oldest = body, append(t.oldest, key); len(t.oldest) > maxReplies {
		delete(t.byKey, t.oldest[0])
		t.oldest = t.oldest[1:]
	}
	return body, nil
}

func (t *replyTable) begin(key string, entry *reply) (earlier reply, seen bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found := t.byKey[key]; found != nil {
		return *found, true
	} else if t.byKey == nil {
		t.byKey = map[string]*reply{}
	}
	t.byKey[key] = entry
	return reply{}, false
}

// once serves a request that makes something. One that fails has made nothing, and so may be repeated.
func (c control) once(create func(r *http.Request, body []byte) (any, error)) httpapi.Handler {
	return func(w *httpapi.Reply, r *http.Request) error {
		body, err := httpapi.Decode[json.RawMessage](w, r)
		if err != nil {
			return err
		}
		return w.Created(c.replies.do(r, "", body, func() (any, error) { return create(r, body) }))
	}
}
