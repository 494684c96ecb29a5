package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"time"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// vmIDLength is how much of a sandbox's id is that of its VM.
const vmIDLength = 12

// notes are what the dialect keeps in a VM's record. Their JSON is a stored format.
type notes struct {
	// Seed yields the id and the tokens of the sandbox and of each of its forks.
	Seed       string            `json:"seed"`
	Template   string            `json:"template"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Timeout    float64           `json:"timeout"`
	AutoResume bool              `json:"auto_resume,omitempty"`
	// Network is as it was asked for, without the values of its headers.
	Network  network `json:"network,omitzero"`
	Internet *bool   `json:"internet,omitempty"`
}

func (n notes) encode() string {
	data, _ := json.Marshal(n) // plain data always encodes
	return string(data)
}

// A box is a VM that is a sandbox of this dialect.
type box struct {
	vm record.Record
	notes
}

func boxOf(vm record.Record) (b box, ok bool) {
	b.vm = vm
	return b, json.Unmarshal([]byte(vm.Dialect.Notes), &b.notes) == nil && b.Seed != ""
}

func (b box) secret(purpose string) string { return derive([]byte(b.Seed), b.vm.ID+" "+purpose) }

// id opens the sandbox's public ports, so it cannot be guessed.
func (b box) id() string           { return b.vm.ID + b.secret("id") }
func (b box) accessToken() string  { return b.secret("envd") }
func (b box) trafficToken() string { return b.secret("traffic") }

func (b box) state() string {
	if b.vm.Running() {
		return "running"
	}
	return "paused"
}

// variables are those that E2B gives every process.
func (b box) variables() []string {
	return []string{"E2B_SANDBOX=true", "E2B_SANDBOX_ID=" + b.id(), "E2B_TEMPLATE_ID=" + b.Template}
}

func (s *service) byVM(id string) (box, bool) {
	vm, err := s.VMs.Status(id)
	b, ok := boxOf(vm.Record)
	return b, ok && err == nil
}

func (s *service) find(id string) (box, error) {
	if b, ok := s.byVM(id[:min(len(id), vmIDLength)]); ok && equal(id, b.id()) {
		return b, nil
	}
	return box{}, errs.NotFound("the sandbox %.64q was not found; it may have been killed, or have reached its timeout", id)
}

// all returns the sandboxes, oldest first.
func (s *service) all() (boxes []box) {
	for _, vm := range s.VMs.Records() {
		if b, ok := boxOf(vm); ok {
			boxes = append(boxes, b)
		}
	}
	return boxes
}

func (s *service) needsTrafficToken(b box) bool {
	return !s.PublicPorts || !spec.ValueOr(b.Network.AllowPublicTraffic, true)
}

// identity begins both of the ways in which a sandbox is described.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain,omitempty"`
}

func (b box) identity(r *http.Request) identity {
	return identity{b.id(), b.Template, b.Template, "ramify", envdVersion, domainOf(r)}
}

// A handle is what an SDK needs to use a sandbox.
type handle struct {
	identity
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
}

func (s *service) handle(r *http.Request, b box) handle {
	h := handle{identity: b.identity(r), AccessToken: b.accessToken()}
	if s.needsTrafficToken(b) {
		h.TrafficToken = b.trafficToken()
	}
	return h
}

type info struct {
	identity
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	CPUCount     int               `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts [0]struct{}       `json:"volumeMounts"`
}

// startedAt has only the digits that an SDK can give back in a filter.
func (b box) startedAt() time.Time { return b.vm.Created.UTC().Truncate(time.Millisecond) }

func (b box) info(r *http.Request) info {
	// One that was branched by other means may have no deadline, for which the interface has no value.
	end := cmp.Or(b.vm.Expires, b.vm.Ended, b.vm.Created.AddDate(100, 0, 0))
	return info{
		identity: b.identity(r), State: b.state(), StartedAt: b.startedAt(), EndAt: end.UTC(),
		CPUCount: b.vm.CPUs, MemoryMB: b.vm.MemoryBytes >> 20, DiskSizeMB: b.vm.DiskBytes >> 20, Metadata: b.Metadata,
	}
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

type detail struct {
	info
	Network   network   `json:"network"`
	Lifecycle lifecycle `json:"lifecycle"`
	Internet  *bool     `json:"allowInternetAccess,omitempty"`
}

func (s *service) detail(r *http.Request, b box) detail {
	d := detail{b.info(r), b.Network, lifecycle{"kill", b.AutoResume}, b.Internet}
	if d.Network.AllowPublicTraffic = new(!s.needsTrafficToken(b)); b.vm.Dialect.AtDeadline != "" {
		d.Lifecycle.OnTimeout = "pause"
	}
	return d
}
