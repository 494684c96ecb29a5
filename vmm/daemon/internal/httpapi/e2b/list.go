package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

const defaultPage, maxPage = 100, 10000

// A listed is an item of a list, with what orders it there.
type listed struct {
	position string
	item     any
}

func position(created time.Time, name string) string {
	return fmt.Sprintf("%020d-%s", created.UnixNano(), name)
}

// sendPage responds with a page of the items, by default the newest first. The token of the next
// is a position, so items that come and go meanwhile make it skip or repeat none of the others.
func sendPage(w *httpapi.Reply, r *http.Request, all []listed) error {
	direction, known := map[string]int{"": -1, "desc": -1, "asc": 1}[r.URL.Query().Get("order")]
	limit, err := httpapi.QueryInt(r, "limit", defaultPage, 1, maxPage)
	if err != nil || !known {
		return cmp.Or(err, errs.Invalid("order must be asc or desc"))
	}
	slices.SortFunc(all, func(a, b listed) int { return direction * cmp.Compare(a.position, b.position) })
	if after := r.URL.Query().Get("nextToken"); after != "" {
		all = slices.DeleteFunc(all, func(l listed) bool { return cmp.Compare(l.position, after) != direction })
	}
	if len(all) > limit {
		all = all[:limit]
		w.Header().Set("X-Next-Token", all[limit-1].position)
	}
	page := make([]any, len(all))
	for i, l := range all {
		page[i] = l.item
	}
	return w.OK(page, nil)
}

// parseMetadata reads a filter, which is a query whose keys and values were escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	query, err := url.ParseQuery(text)
	wanted := map[string]string{}
	for key, values := range query {
		key, badKey := url.PathUnescape(key)
		value, badValue := url.PathUnescape(values[0])
		wanted[key], err = value, cmp.Or(err, badKey, badValue)
	}
	if err != nil {
		return nil, errs.Invalid("metadata is malformed: %v", err)
	}
	return wanted, nil
}

func (c control) list(w *httpapi.Reply, r *http.Request) error {
	query := r.URL.Query()
	metadata, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return err
	}
	after, err := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), time.Time{}.Format(time.RFC3339)))
	if err != nil {
		return errs.Invalid("startedAfter must be a time such as 2026-01-02T15:04:05Z")
	}
	states := strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" }) {
		return errs.Invalid("state must be running, paused or both")
	} else if !strings.HasPrefix(r.URL.Path, "/v2/") {
		states = []string{"running"}
	}
	var found []listed
	for _, b := range c.all() {
		if (len(states) == 0 || slices.Contains(states, b.state())) && !b.startedAt().Before(after) &&
			cmp.Or(query.Get("template"), b.Template) == b.Template && (spec.Spec{Labels: b.Metadata}).HasLabels(metadata) {
			found = append(found, listed{position(b.vm.Created, b.vm.ID), b.info(r)})
		}
	}
	return sendPage(w, r, found)
}
