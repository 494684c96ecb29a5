package v1

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

func TestAccessTokensAreBoundedUntilSomeExpire(t *testing.T) {
	capped.Guard(t)
	tokens, valid := accessTokens{byDigest: map[string]accessToken{}}, accessToken{"vm", time.Now().Add(time.Hour)}
	for i := range maxAccessTokens - 1 {
		tokens.byDigest[strconv.Itoa(i)] = valid
	}
	if err := tokens.add("last", valid); err != nil {
		t.Fatal(err)
	}
	if err := tokens.add("one more", valid); !errors.Is(err, errs.ErrUnavailable) {
		t.Errorf("past the limit: %v", err)
	}
	tokens.byDigest["last"] = accessToken{vm: "vm"}
	if err := tokens.add("one more", valid); err != nil {
		t.Errorf("after one has expired: %v", err)
	}
}

func TestAnAccessTokenIsSentAsTheDaemonsIs(t *testing.T) {
	tokens := accessTokens{byDigest: map[string]accessToken{string(httpapi.Digest("key")): {"vm", time.Now().Add(time.Hour)}}}
	for header, want := range map[string]bool{"Bearer key": true, "bearer  key": true, "key": false, "Basic key": false} {
		r := &http.Request{Header: http.Header{"Authorization": {header}}}
		r.SetPathValue("id", "vm")
		if got := tokens.admits(httpapi.Guard{}, r); got != want {
			t.Errorf("%q is admitted: %t", header, got)
		}
	}
}
