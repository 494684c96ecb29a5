package api

// ChangesBegin is the kind of the first [Change]. None that comes after it is left out.
const ChangesBegin = "begin"

// A Change is one line of the response to GET /v1/events.
type Change struct {
	// Kind is as in the audit log, such as sandbox.created. Later releases may add more.
	Kind string `json:"kind"`
	// ID and Name are those of what has changed.
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
}
