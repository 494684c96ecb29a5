package api

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func TestASandboxIsUpdatedMeasuredAndRemovedByItsLabel(t *testing.T) {
	t.Parallel()
	c := shared.caller
	c.want(t, http.StatusCreated, "POST /v1/sandboxes", `{"name":"kept-house","workload":"idle","memory_bytes":67108864}`)
	c.want(t, http.StatusOK, "PATCH /v1/sandboxes/kept-house", `{"labels":{"house":"kept"},"publish":["80"],"ttl_secs":0}`, `"house":"kept"`, `"guest":80`)
	c.want(t, http.StatusBadRequest, "PATCH /v1/sandboxes/kept-house", `{"ttl_secs":-1}`, "ttl_secs")
	c.want(t, http.StatusOK, "POST /v1/sandboxes/kept-house/rename", `{"name":"house"}`, `"name":"house"`)
	c.want(t, http.StatusOK, "GET /v1/stats?sandbox=house", "", `"name":"house"`, `"memory_bytes":67108864`)
	c.want(t, http.StatusOK, "GET /v1/df", "", `"kind":"running_vm"`)
	c.want(t, http.StatusOK, "POST /v1/prune", `{"stopped":true,"snapshots":true,"only":[]}`, `"removed":[]`)
	c.want(t, http.StatusBadRequest, "POST /v1/sandboxes/house/branch", `{"tag":"house","n":1,"replace":true}`, "replace")
	for _, body := range []string{``, `{"labels":{}}`, `{"stopped":true}`} {
		c.want(t, http.StatusBadRequest, "POST /v1/remove", body, "all or labels")
	}
	c.want(t, http.StatusOK, "POST /v1/remove", `{"labels":{"house":"kept"}}`, `"name":"house"`, `"failed":[]`)
	c.want(t, http.StatusNotFound, "GET /v1/sandboxes/house", "")
}

func TestWhatALeaseCoversEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	c, leaser := shared.caller, shared.Client()
	defer leaser.Close()
	c.want(t, http.StatusBadRequest, "POST /v1/lease", `{"prefix":"short"}`, "12 characters")
	ctx, leave := context.WithCancel(t.Context())
	err := leaser.Lease(ctx, "under-a-lease-", func() {
		defer leave()
		c.want(t, http.StatusCreated, "POST /v1/sandboxes", `{"name":"under-a-lease-1","workload":"idle","memory_bytes":67108864}`)
		c.want(t, http.StatusCreated, "POST /v1/sandboxes/under-a-lease-1/branch", `{"tag":"under-a-lease-t","n":1,"name":"under-a-lease"}`)
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	// The tag goes last, and no event tells of that.
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	for err = nil; err == nil; {
		_, err = leaser.Snapshot(ctx, "under-a-lease-t")
	}
	c.want(t, http.StatusNotFound, "GET /v1/snapshots/under-a-lease-t/info", "")
	c.want(t, http.StatusNotFound, "GET /v1/sandboxes/under-a-lease-1", "")
	c.want(t, http.StatusNoContent, "DELETE /v1/sandboxes/under-a-lease", "")
}
