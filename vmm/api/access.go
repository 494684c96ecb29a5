package api

// KubernetesGroup is the API group of ramify's resources in Kubernetes.
const KubernetesGroup = "ramify-vmm.github.io"

// AccessRequest is the body of POST /v1/sandboxes/{id}/access. It lets the holder of a token run commands, use files
// and read logs in that one sandbox, by its whole id. A request that has begun in time may go on.
type AccessRequest struct {
	TokenSHA256 string  `json:"token_sha256"`
	TTLSecs     float64 `json:"ttl_secs"`
}
