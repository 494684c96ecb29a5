package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestAGrantAdmitsOneVMAndNothingElse(t *testing.T) {
	t.Parallel()
	c := shared.caller
	grant := func() string {
		return decode[api.Arrival](t, c.want(t, http.StatusCreated, "POST /v1/arrivals", `{"branch":{"n":1,"name":"granted-child"}}`)).Grant
	}
	send := func(status int, url, grant string, branch bool, text string) {
		t.Helper()
		c.want(t, status, "POST /v1/sandboxes/granted/migrate", fmt.Sprintf(`{"url":%q,"grant":%q,"branch":%t}`, url, grant, branch), text)
	}
	c.want(t, http.StatusCreated, "POST /v1/sandboxes", `{"name":"granted","workload":"idle","memory_bytes":67108864}`)
	once, holder := grant(), c
	holder.token = once
	holder.want(t, http.StatusUnauthorized, "GET /v1/sandboxes", "")
	holder.want(t, http.StatusUnauthorized, "POST /v1/arrivals", "{}")
	holder.want(t, http.StatusBadRequest, "GET /v1/arrivals", "", "upgrade")
	c.want(t, http.StatusUnauthorized, "GET /v1/arrivals", "", "grant")

	send(http.StatusBadRequest, "ftp://127.0.0.1", once, true, "https://HOST:PORT")
	send(http.StatusConflict, c.url, "X"+strings.ToLower(once), true, "401")
	send(http.StatusConflict, c.url, grant(), false, "whether this is a branch")
	send(http.StatusOK, c.url, once, true, `"ids":["`)
	send(http.StatusConflict, c.url, once, true, "has been used")
	c.want(t, http.StatusOK, "POST /v1/sandboxes/granted/keep", "", `"state":"running"`)
	for _, vm := range []string{"granted", "granted-child"} {
		c.want(t, http.StatusNoContent, "DELETE /v1/sandboxes/"+vm, "")
	}
}

func TestALazyPullNeedsADigest(t *testing.T) {
	t.Parallel()
	shared.want(t, http.StatusBadRequest, "PUT /v1/pulls", `{"reference":"localhost:1/app:latest"}`, "by digest")
	shared.want(t, http.StatusOK, "PUT /v1/pulls", `{"reference":"localhost:1/app@sha256:`+strings.Repeat("0", 64)+`"}`, `"missing_bytes":0`)
}
