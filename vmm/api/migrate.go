package api

// ArrivalRequest asks a daemon to expect one VM from another daemon.
type ArrivalRequest struct {
	// Branch, if set, starts children from what arrives, and the VM itself stays where it is.
	Branch *BranchRequest `json:"branch,omitempty"`
	// Secrets take the place of those of a VM that moves, since no value leaves its daemon.
	Secrets []Secret `json:"secrets,omitempty"`
}

// Arrival is the response to an [ArrivalRequest].
type Arrival struct {
	// Grant lets the other daemon send that one VM, and nothing else.
	Grant string `json:"grant"`
}

// MigrateRequest asks a daemon to send a running VM to another.
type MigrateRequest struct {
	// URL is the other daemon's. It must begin with https://, unless it is on loopback.
	URL   string `json:"url"`
	Grant string `json:"grant"`
	// CA, if set, has the certificates to trust in place of the system's authorities, in PEM form.
	CA string `json:"ca,omitempty"`
	// Branch must be set if the grant is for children, and only then.
	Branch bool `json:"branch,omitempty"`
}

// Migration is the response to a [MigrateRequest].
type Migration struct {
	// IDs are those of the VM or of its children, which now run on the other daemon.
	IDs []string `json:"ids"`
	// Rounds has the bytes that were sent for each snapshot.
	Rounds []int64 `json:"rounds"`
	// DowntimeMicros runs from the source's pause until the moved VM has responded. For a branch it is the pause.
	DowntimeMicros int64 `json:"downtime_us"`
	// UnreachableMicros runs on until the target has made it durable, and given it its network and its ports.
	UnreachableMicros int64 `json:"unreachable_us,omitempty"`
	ThrottledMicros   int64 `json:"throttled_us"`
	TotalMicros       int64 `json:"total_us"`
}

// SentBytes is the sum of the rounds.
func (m Migration) SentBytes() (sum int64) {
	for _, bytes := range m.Rounds {
		sum += bytes
	}
	return sum
}
