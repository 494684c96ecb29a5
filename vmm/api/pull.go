package api

// A Pull is what a VM or a snapshot still lacks of a snapshot that was pulled lazily.
type Pull struct {
	Reference    string `json:"reference"`
	MissingBytes int64  `json:"missing_bytes"`
	// Stalled says why nothing arrives, and what to do. A guest that reads a missing block waits meanwhile.
	Stalled string `json:"stalled,omitempty"`
}

// PullRequest is the body of PUT /v1/pulls. The daemon keeps it in memory only, and only until the pull is complete.
type PullRequest struct {
	// Reference names the snapshot by digest.
	Reference string `json:"reference"`
	// Token is a bearer token for pulling from the repository. A registry that has no tokens needs Username and Password.
	Token    string `json:"token,omitempty"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// CA has the certificates to trust in place of the host's, in PEM form.
	CA    string `json:"ca,omitempty"`
	Proxy string `json:"proxy,omitempty"`
	// Insecure lists the hosts that may use plain HTTP.
	Insecure []string `json:"insecure,omitempty"`
}
