package catalog

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Meta is what the daemon keeps with a tag. Its JSON is a stored format.
type Meta struct {
	// Key names the snapshot in lineages and the history. Unlike its id, it is the
	// same after a compaction.
	Key   string    `json:"key,omitempty"`
	Taken time.Time `json:"taken,omitzero"`
	// Source is the id of the VM that was captured. Spec and SourceTag are that VM's too.
	Source    string `json:"source,omitempty"`
	SourceTag string `json:"source_tag,omitempty"`
	spec.Spec

	Suspended bool `json:"suspended,omitempty"`
	// Reference names a snapshot that was pulled lazily in its registry, by digest.
	Reference string `json:"reference,omitempty"`
	// Suspensions carries the field of a VM's record across a suspension.
	Suspensions map[string]string `json:"suspensions,omitempty"`
	// ImageDigest ties a template to its image.
	ImageDigest string `json:"image_digest,omitempty"`
	// Alias is the name by which callers know a hidden tag.
	Alias string `json:"retired_tag,omitempty"`
}

// storedMeta has two groups of the spec's fields in objects of their own.
type storedMeta struct {
	Meta
	StoredNetwork spec.Network `json:"network,omitzero"`
	StoredLimits  storedLimits `json:"limits,omitzero"`
}

type storedLimits struct {
	MemoryLimitMiB *int64         `json:"memory_mib,omitempty"`
	CPULimit       *float64       `json:"cpus,omitempty"`
	RateLimit      *api.RateLimit `json:"rate,omitempty"`
}

// NewMeta returns the metadata of a snapshot that is being taken now.
func NewMeta(source string, s spec.Spec) Meta {
	return Meta{Key: spec.NewID(), Taken: time.Now(), Source: source, Spec: s.ForTag()}
}

// MetaOf has only the machine's sizes for a tag that another program made.
func MetaOf(tag snapshot.Tag) Meta {
	var stored storedMeta
	if json.Unmarshal(tag.Note, &stored) != nil {
		stored = storedMeta{}
	}
	m := stored.Meta
	m.Machine, m.Network, m.Limits = m.WithInfo(tag.Info), stored.StoredNetwork, spec.Limits(stored.StoredLimits)
	return m
}

// Tag returns a tag with this metadata, less what the snapshot itself says.
func (m Meta) Tag(name string) snapshot.Tag {
	stored := storedMeta{Meta: m, StoredNetwork: m.Network, StoredLimits: storedLimits(m.Limits)}
	stored.Machine, stored.Network, stored.Limits = m.WithInfo(snapshot.Info{}), spec.Network{}, spec.Limits{}
	data, _ := json.Marshal(stored) // plain data always encodes
	return snapshot.Tag{Name: name, Note: data}
}

// KeyOf names the state in a tag, whether or not it has been compacted.
func KeyOf(tag snapshot.Tag) string { return cmp.Or(MetaOf(tag).Key, tag.Info.ID) }

// IsHidden reports whether a tag is one of the daemon's own, whose names no user's tag can have.
func IsHidden(tag string) bool { return snapshot.CheckName(tag) != nil }

// TemplatePrefix begins the hidden tags that are only a cache, and can be made again.
const TemplatePrefix = ".template-"
