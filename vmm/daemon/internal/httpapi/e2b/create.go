package e2b

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

const (
	maxNotes = 64 << 10
	// maxLabels is how much of a sandbox's metadata also becomes labels of its VM.
	maxLabels = 16
)

type createRequest struct {
	Timeout         *float64          `json:"timeout"`
	TemplateID      string            `json:"templateID"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Internet *bool           `json:"allow_internet_access"`
	Network  json.RawMessage `json:"network"`
	// Secure asks for the access token, which every sandbox has.
	Secure bool `json:"secure"`
}

// parseStrictly refuses a field that T lacks, unless it is empty: it might be meant to restrict the sandbox.
func parseStrictly[T any](prefix string, data []byte) (T, error) {
	req, err := httpapi.Parse[T](data)
	if err != nil {
		return req, err
	}
	fields, _ := httpapi.Parse[map[string]json.RawMessage](data) // it is an object
	for _, known := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		name, _, _ := strings.Cut(known.Tag.Get("json"), ",")
		delete(fields, name)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{"null", "[]", "{}"}, strings.Join(strings.Fields(string(fields[name])), "")) {
			return req, errs.Invalid("ramify does not support %s%.64s; leave it out", prefix, name)
		}
	}
	return req, nil
}

// pairs returns variables as KEY=VALUE, in the order of their names.
func pairs(variables map[string]string) (env []string, _ error) {
	for _, key := range slices.Sorted(maps.Keys(variables)) {
		if key == "" || strings.Contains(key, "=") {
			return nil, errs.Invalid(`a variable's name must not be empty or hold "="`)
		}
		env = append(env, key+"="+variables[key])
	}
	return env, nil
}

// labelsOf returns the metadata that a VM can have as labels, so that `ramify ls` can select by it.
func labelsOf(metadata map[string]string) map[string]string {
	labels := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if _, err := (spec.Spec{}).Apply(spec.Overrides{Labels: map[string]string{key: metadata[key]}}); err == nil && len(labels) < maxLabels {
			labels[key] = metadata[key]
		}
	}
	return labels
}

func (req createRequest) atDeadline() (string, error) {
	withMemory := spec.ValueOr(req.AutoPauseMemory, true)
	switch {
	case req.AutoResume.Enabled && (!req.AutoPause || !withMemory):
		return "", errs.Invalid("autoResume needs autoPause, with memory")
	case !req.AutoPause:
		return "", nil
	case withMemory:
		return spec.Suspend, nil
	}
	return spec.Stop, nil
}

func (c control) create(r *http.Request, body []byte) (any, error) {
	req, err := parseStrictly[createRequest]("", body)
	if err != nil {
		return nil, err
	}
	n := notes{Seed: rand.Text(), Template: cmp.Or(req.TemplateID, baseImage), Metadata: req.Metadata, AutoResume: req.AutoResume.Enabled, Internet: req.Internet}
	create, err := c.source(n.Template)
	if err != nil {
		return nil, err
	}
	var failures [5]error
	var dialect spec.Dialect
	n.Timeout, failures[0] = lifetimeRequest{Timeout: req.Timeout}.seconds()
	create.Env, failures[1] = pairs(req.EnvVars)
	dialect.AtDeadline, failures[2] = req.atDeadline()
	n.Network, failures[3] = parseStrictly[network]("network.", req.Network)
	create.Network, failures[4] = n.Network.translate(req.Internet)
	if err := cmp.Or(failures[:]...); err != nil {
		return nil, err
	} else if spec.ValueOr(n.Network.AllowPublicTraffic, false) && !c.PublicPorts {
		return nil, errs.Invalid("allowPublicTraffic cannot be true, since the daemon listens beyond loopback and was started without --e2b-public-ports")
	}
	if dialect.Notes = n.encode(); len(dialect.Notes) > maxNotes {
		return nil, errs.Invalid("metadata and network may have %d KiB together", maxNotes>>10)
	}
	release, err := c.Secrets.Accept(create.Secrets)
	if err != nil {
		return nil, err
	}
	defer release()
	create.TTLSecs, create.Labels = n.Timeout, labelsOf(req.Metadata)
	made, err := c.VMs.Create(r.Context(), create, sandbox.CreateOptions{Dialect: dialect})
	if err != nil {
		return nil, err
	}
	return c.handle(r, box{record.Record{ID: made[0].ID}, n}), nil
}

type forkResult struct {
	Sandbox *handle    `json:"sandbox,omitempty"`
	Error   *errorBody `json:"error,omitempty"`
}

func (c control) fork(r *http.Request, body []byte) (any, error) {
	req, err := parseStrictly[struct {
		Timeout *float64 `json:"timeout"`
		Count   *int     `json:"count"`
	}]("", body)
	secs, badTimeout := lifetimeRequest{Timeout: req.Timeout}.seconds()
	b, gone := c.find(r.PathValue("id"))
	count := spec.ValueOr(req.Count, 1)
	if err := cmp.Or(err, badTimeout, gone); err != nil {
		return nil, err
	} else if count < 1 {
		return nil, errs.Invalid("count is %d, and must be at least 1", count)
	} else if !b.vm.Running() {
		return nil, errPaused(b)
	}
	branch, err := c.VMs.Branch(r.Context(), b.vm.ID, api.BranchRequest{N: count, TTLSecs: secs, Partial: true}, nil)
	results := make([]forkResult, len(branch.Sandboxes))
	for i, child := range branch.Sandboxes {
		if b.vm.ID = child.ID; child.State == api.StateFailed {
			results[i].Error = &errorBody{http.StatusInternalServerError, child.Reason}
		} else {
			results[i].Sandbox = new(c.handle(r, b))
		}
	}
	return results, err
}
