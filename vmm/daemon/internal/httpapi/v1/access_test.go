package v1

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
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
