package api

// MaxSecretBytes is the size of the largest value of a secret.
const MaxSecretBytes = 16 << 10

// A Secret is a value that a VM may send to some hosts, and never sees. Its commands get a placeholder
// in the variable Name, which the daemon replaces in the headers of their HTTPS requests to those hosts.
type Secret struct {
	Name string `json:"name"`
	// Each of Hosts is a name, a wildcard such as *.example.com, an address or "host", and then perhaps :PORT.
	Hosts []string `json:"hosts"`
	// Value is only in requests.
	Value string `json:"value,omitempty"`
	// ID is chosen by the daemon. VMs that inherit a secret have the same one.
	ID string `json:"id,omitempty"`
	// Header, unless empty, is set to the value in every request to those hosts, and the guest gets no placeholder.
	Header string `json:"header,omitempty"`
}

// A StoredSecret is an item of GET /v1/secrets.
type StoredSecret struct {
	ID    string   `json:"id"`
	Name  string   `json:"name"`
	Hosts []string `json:"hosts"`
	// These count the VMs and the tags that have it.
	Sandboxes int `json:"sandboxes"`
	Snapshots int `json:"snapshots"`
}

// SecretRequest is the body of PUT /v1/secrets/{name}.
type SecretRequest struct {
	Value string `json:"value"`
}
