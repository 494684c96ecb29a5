package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/snapshot"
)

// A note is what the manager keeps with a tag.
type note struct {
	// Source and Name are the id and the name of the VM that was captured.
	Source string `json:"source,omitempty"`
	Name   string `json:"name,omitempty"`
	Image  string `json:"image,omitempty"`
	// ImageDigest ties a template to its image.
	ImageDigest string `json:"image_digest,omitempty"`
	Suspended   bool   `json:"suspended,omitempty"`
	// Suspensions carries record.Suspensions across a suspension.
	Suspensions map[string]string `json:"suspensions,omitempty"`
}

func noteFor(r record) note { return note{Source: r.ID, Name: r.Name, Image: r.Image} }

// noteOf is empty for a tag that another program made.
func noteOf(tag snapshot.Tag) note {
	var n note
	if json.Unmarshal(tag.Note, &n) != nil {
		return note{}
	}
	return n
}

func (n note) tag(name string) snapshot.Tag {
	data, _ := json.Marshal(n) // strings always encode
	return snapshot.Tag{Name: name, Note: data}
}

func tagError(name string, err error) error {
	if errors.Is(err, snapshot.ErrNotFound) {
		return refuse(ErrNotFound, "no snapshot %q; `ramify snapshot ls` lists them", name)
	}
	return err
}

func isHidden(tag string) bool { return snapshot.CheckName(tag) != nil }

func (m *Manager) userTags() ([]snapshot.Tag, error) {
	tags, err := m.store.Tags()
	return slices.DeleteFunc(tags, func(tag snapshot.Tag) bool { return isHidden(tag.Name) }), err
}

func (m *Manager) userTag(name string) (snapshot.Tag, error) {
	if err := checkName("tag", name); err != nil {
		return snapshot.Tag{}, err
	}
	tag, err := m.store.Tag(name)
	return tag, tagError(name, err)
}

// load opens a user's tag. The caller drops the snapshot.
func (m *Manager) load(ctx context.Context, name string) (*snapshot.Snapshot, note, error) {
	tag, err := m.userTag(name)
	if err != nil {
		return nil, note{}, err
	}
	snap, err := m.store.Load(ctx, name)
	if err != nil {
		return nil, note{}, tagError(name, fmt.Errorf("open snapshot %s: %w", name, err))
	}
	return snap, noteOf(tag), nil
}

// claimTag reserves a name to write to, until m.tags.free. It refuses a tag
// that exists, unless mayReplace allows it.
func (m *Manager) claimTag(name string, mayReplace func(snapshot.Tag) bool) (replace bool, err error) {
	if err := checkName("tag", name); err != nil {
		return false, err
	}
	if _, ok := m.tags.take(name); !ok {
		return false, refuse(ErrConflict, "snapshot %q is being written; choose another tag", name)
	}
	tag, err := m.store.Tag(name)
	switch {
	case errors.Is(err, snapshot.ErrNotFound):
		return false, nil
	case err == nil && mayReplace != nil && mayReplace(tag):
		return true, nil
	case err == nil:
		err = refuse(ErrConflict, "snapshot %q exists; choose another tag, or free it with `ramify snapshot rm %s`", name, name)
	}
	m.tags.free(name)
	return false, err
}
