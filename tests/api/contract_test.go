package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/google/go-cmp/cmp"
)

// The OpenAPI document, as the shared daemon serves it.
var (
	document   *openapi3.T
	operations routers.Router
)

func loadContract(ctx context.Context) error {
	a, err := shared.exchange(ctx, "GET /v1/openapi.json", "")
	if err != nil {
		return err
	}
	if document, err = openapi3.NewLoader().LoadFromData([]byte(a.body)); err != nil {
		return err
	}
	openapi3filter.RegisterBodyDecoder("application/x-tar", openapi3filter.FileBodyDecoder)
	openapi3filter.RegisterBodyDecoder("application/jsonl", openapi3filter.FileBodyDecoder)
	operations, err = legacy.NewRouter(document) // which validates it
	return err
}

// checkContract holds a response to the common rules and to the document. If it
// is a success, its request must be one that the document allows.
func checkContract(req *http.Request, body string, a response) error {
	var apiError struct{ Error string }
	switch {
	case a.header.Get("X-Request-Id") == "":
		return fmt.Errorf("%v has no request id", a)
	case a.status >= 400 && (json.Unmarshal([]byte(a.body), &apiError) != nil || apiError.Error == ""):
		return fmt.Errorf("%v has no error in JSON", a)
	case operations == nil:
		return nil
	}
	route, params, err := operations.FindRoute(req)
	if _, undocumented := errors.AsType[*routers.RouteError](err); undocumented {
		return nil
	} else if err != nil {
		return err
	}
	in := &openapi3filter.RequestValidationInput{
		Request: req.Clone(req.Context()), PathParams: params, Route: route,
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
	}
	if a.status < 300 {
		in.Request.Body, in.Request.GetBody = io.NopCloser(strings.NewReader(strings.TrimPrefix(body, "\uFEFF"))), nil
		if takes := route.Operation.RequestBody; takes != nil {
			for kind := range takes.Value.Content {
				if kind != "multipart/form-data" {
					in.Request.Header.Set("Content-Type", kind)
				}
			}
		}
		if err := openapi3filter.ValidateRequest(req.Context(), in); err != nil {
			return err
		}
	}
	return openapi3filter.ValidateResponse(req.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: in, Options: in.Options, Status: a.status, Header: a.header, Body: io.NopCloser(strings.NewReader(a.body)),
	})
}

func TestTheDocumentHasExactlyTheRoutesOfV1(t *testing.T) {
	table, err := routeTable()
	if err != nil {
		t.Fatal(err)
	}
	var served, documented []string
	for _, r := range table {
		if strings.HasPrefix(r.path, "/v1/") || slices.Contains([]string{"/healthz", "/readyz", "/version", "/metrics"}, r.path) {
			served = append(served, r.method+" "+r.path)
		}
	}
	for path, item := range document.Paths.Map() {
		for method := range item.Operations() {
			documented = append(documented, method+" "+path)
		}
	}
	slices.Sort(served)
	slices.Sort(documented)
	if diff := cmp.Diff(served, documented); diff != "" {
		t.Errorf("-served +documented:\n%s", diff)
	}
}

func TestTheContractCatchesWhatBreaksIt(t *testing.T) {
	header := http.Header{"X-Request-Id": {"1"}, "Content-Type": {"application/json"}}
	for _, c := range []struct {
		path, body string
		response   response
		sound      bool
	}{
		{"/v1/verify", `{"tags":["a"]}`, response{200, header, `{"ok":true,"damage":[]}`}, true},
		{"/v1/verify", `{"tags":"a"}`, response{200, header, `{"ok":true,"damage":[]}`}, false},
		{"/v1/verify", `{}`, response{200, header, `{"ok":true,"damage":null}`}, false},
		{"/v1/verify", `{}`, response{201, header, `{"ok":true,"damage":[]}`}, false},
		{"/v1/sandboxes/x/exec", `{"args":["a"]}`, response{200, header, `{"stdout":""}`}, false},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, shared.url+c.path, nil)
		if err != nil {
			t.Fatal(err)
		}
		if err := checkContract(req, c.body, c.response); (err == nil) != c.sound {
			t.Errorf("%s got the response %v: %v", c.body, c.response, err)
		}
	}
}
