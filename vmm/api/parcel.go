package api

// ParcelVersion is the version of the format in which snapshots travel.
const ParcelVersion = 2

// DefaultParcelLimit is how large a snapshot from elsewhere may be once it is
// decompressed, unless the caller allows more.
const DefaultParcelLimit = 64 << 30

// A Parcel describes a snapshot that travels between daemons. It is the response to
// GET /v1/snapshots/{tag}/parcel.
type Parcel struct {
	Version int `json:"version"`
	// Tag is the snapshot's tag where it came from.
	Tag    string `json:"tag"`
	Traits Traits `json:"traits"`
	// Parts has the manifest first, and then the chunks of memory, disk and image.
	Parts []Part `json:"parts"`
}

// A Part is a piece of a [Parcel], named by its contents.
type Part struct {
	// Digest is the SHA-256 of its bytes, in hexadecimal.
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
	// Checksum is only in version 1, whose parts are whole layers.
	Checksum string `json:"checksum,omitempty"`
}

// PartsRequest is the body of POST /v1/snapshots/{tag}/parts.
type PartsRequest struct {
	Digests []string `json:"digests"`
}

// Traits are all that a VM inherits from a snapshot that has travelled. None of
// them gives it anything of the host's.
type Traits struct {
	// Image is only shown. It does not name an image of the receiver's.
	Image  string            `json:"image,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Env has the variables as KEY=VALUE if the sender asked for that. Otherwise
	// OmittedEnv has their names.
	Env        []string `json:"env,omitempty"`
	OmittedEnv []string `json:"omitted_env,omitempty"`
	// Net and Deny are as in [Egress]. Allow rules never travel.
	Net  string   `json:"net,omitempty"`
	Deny []string `json:"deny,omitempty"`
}

// Acceptance is the terms on which a daemon takes in a [Parcel], given in the
// query as replace, max_bytes and lazy_from.
type Acceptance struct {
	// Replace lets it take the place of a snapshot with the same tag.
	Replace bool
	// MaxBytes bounds the sum of its parts. The default is [DefaultParcelLimit].
	MaxBytes int64
	// LazyFrom names the snapshot in a registry, by digest. The daemon then needs only its memory, and fetches the rest itself.
	LazyFrom string
}
