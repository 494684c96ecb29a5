package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

// These are the default templates of the two SDKs. The first stands for the second, unless something has that name.
const baseImage, interpreterTemplate = "base", "code-interpreter-v1"

// isTemplate reports whether a sandbox can start from a tag.
func isTemplate(tag snapshot.Tag) bool {
	meta := catalog.MetaOf(tag)
	return !meta.Suspended && meta.Kind() == guestkind.Linux
}

// tagName drops what E2B adds to the name of a template's newest build.
func tagName(template string) string { return strings.TrimSuffix(template, ":default") }

// source returns the request for a template: a built-in image, or else a tag, or else another image.
func (s *service) source(template string) (api.CreateRequest, error) {
	name := tagName(template)
	if tag, err := s.Catalog.Tag(name); err == nil && isTemplate(tag) && !images.IsBuiltIn(name) {
		return api.CreateRequest{SnapshotTag: name}, nil
	}
	image, _, err := s.Images.Find(name)
	if errors.Is(err, errs.ErrNotFound) && name == interpreterTemplate {
		return s.source(baseImage)
	} else if errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrInvalid) {
		return api.CreateRequest{}, errs.NotFound("the template %.128q was not found; `ramify image ls` and `ramify snapshot ls` list what can be one, and `ramify image pull` adds more", template)
	}
	req := api.CreateRequest{Image: image}
	// The interface has no field for sizes, so an image's are those of its pool.
	pools := s.Pools.List()
	if i := slices.IndexFunc(pools, func(p api.Pool) bool { return p.Image == image && p.SnapshotTag == "" }); i >= 0 {
		if req.MemoryBytes, req.CPUs = &pools[i].MemoryBytes, &pools[i].CPUs; pools[i].DiskBytes != 0 {
			req.DiskBytes = &pools[i].DiskBytes
		}
	}
	return req, err
}

type snapshotInfo struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func (c control) snapshot(r *http.Request, body []byte) (any, error) {
	req, err := parseStrictly[struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}]("", body)
	b, gone := c.find(r.PathValue("id"))
	name := cmp.Or(tagName(req.Name), "snapshot-"+spec.NewID())
	if err := cmp.Or(err, gone); err != nil {
		return nil, err
	} else if images.IsBuiltIn(name) {
		return nil, errs.Invalid("%s is the name of a built-in template; choose another", name)
	}
	// As at E2B a name moves to its newest snapshot, but never away from a tag that was made by other means.
	older, _ := c.Catalog.Tag(name) // one that does not exist has no notes
	_, err = c.VMs.Branch(r.Context(), b.vm.ID, api.BranchRequest{Tag: name, Replace: catalog.MetaOf(older).Dialect.Notes != "", DiskOnly: !spec.ValueOr(req.Memory, true)}, nil)
	return snapshotInfo{name, []string{name}}, err
}

func (c control) templateTags() ([]snapshot.Tag, error) {
	tags, err := c.Catalog.Tags()
	return slices.DeleteFunc(tags, func(tag snapshot.Tag) bool { return !isTemplate(tag) }), err
}

func (c control) listSnapshots(w *httpapi.Reply, r *http.Request) error {
	tags, err := c.templateTags()
	if err != nil {
		return err
	}
	source, name := r.URL.Query().Get("sandboxID"), tagName(r.URL.Query().Get("name"))
	var found []listed
	for _, tag := range tags {
		if meta := catalog.MetaOf(tag); cmp.Or(name, tag.Name) == tag.Name && (source == "" || meta.Source != "" && strings.HasPrefix(source, meta.Source)) {
			found = append(found, listed{position(meta.Taken, tag.Name), snapshotInfo{tag.Name, []string{tag.Name}}})
		}
	}
	return sendPage(w, r, found)
}

func (c control) deleteSnapshot(w *httpapi.Reply, r *http.Request) error {
	name := tagName(r.PathValue("name"))
	if name == "tags" && r.ContentLength != 0 {
		return errUnsupported("ramify's templates have no tags; give each snapshot a name of its own")
	} else if tag, err := c.Catalog.Tag(name); err != nil || !isTemplate(tag) {
		return errs.NotFound("the snapshot %.128q was not found", name)
	}
	return w.NoContent(c.Catalog.Delete(r.Context(), name))
}

type template struct {
	ID          string    `json:"templateID"`
	Names       []string  `json:"names"`
	Aliases     []string  `json:"aliases"`
	BuildStatus string    `json:"buildStatus"`
	CPUCount    int       `json:"cpuCount"`
	MemoryMB    int64     `json:"memoryMB"`
	DiskSizeMB  int64     `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
	Public      bool      `json:"public"`
	CreatedAt   time.Time `json:"createdAt"`
}

func newTemplate(name string, m spec.Machine, created time.Time) template {
	return template{name, []string{name}, []string{name}, "ready", m.CPUs, m.MemoryBytes >> 20, m.DiskBytes >> 20, envdVersion, false, created.UTC()}
}

func (c control) listTemplates(w *httpapi.Reply, _ *http.Request) error {
	stored, err := c.Images.List()
	tags, tagsErr := c.templateTags()
	all := []template{}
	for _, image := range stored {
		req, _ := c.source(image.Name) // an image that has gone meanwhile is listed with the default sizes
		m, _ := spec.NewMachine(req)
		m.DiskBytes, _ = spec.DiskSize(req.DiskBytes, image.Name, image.SizeBytes)
		all = append(all, newTemplate(image.Name, m, time.Unix(image.CreatedAtUnix, 0)))
	}
	for _, tag := range tags {
		meta := catalog.MetaOf(tag)
		all = append(all, newTemplate(tag.Name, meta.Machine, meta.Taken))
	}
	return w.OK(all, cmp.Or(err, tagsErr))
}

func (c control) findTemplate(w *httpapi.Reply, r *http.Request) error {
	_, err := c.source(r.PathValue("name"))
	return w.OK(map[string]any{"templateID": r.PathValue("name"), "public": false}, err)
}
