package v1alpha1

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Sandbox is a VM that can be branched, suspended and moved between nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sb,categories=ramify
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=.status.phase
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Node,type=string,JSONPath=.status.node
// +kubebuilder:printcolumn:name=Memory,type=string,JSONPath=.status.machine.memory
// +kubebuilder:printcolumn:name=Parent,type=string,JSONPath=.spec.from.sandbox
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="!has(self.spec.from.sandbox) || self.spec.from.sandbox != self.metadata.name",message="a Sandbox cannot be a branch of itself"
type Sandbox struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SandboxSpec `json:"spec"`
	// +kubebuilder:default={phase: Pending}
	// +optional
	Status SandboxStatus `json:"status"`
}

// SandboxSpec says what runs, and where it may.
type SandboxSpec struct {
	// From is what the sandbox starts from.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="from cannot change; make another Sandbox"
	From Source `json:"from"`
	// Suspended stores the VM on its node, and stops it.
	Suspended bool `json:"suspended,omitempty"`
	// Requests are reserved on the node, and the VM is held to them. The defaults are its vCPUs, and its memory with an eighth and 64Mi more.
	// +kubebuilder:default={}
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="requests cannot change; branch the Sandbox"
	// +optional
	Requests Requests `json:"requests"`
	// NodeSelector is as in a Pod. It counts when the sandbox is placed or moved.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Affinity is as in a Pod.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Tolerations are as in a Pod.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// PriorityClassName is as in a Pod.
	PriorityClassName string `json:"priorityClassName,omitempty"`
}

// A Source is what a sandbox starts from, and with which settings.
//
// +kubebuilder:validation:ExactlyOneOf=image;workload;snapshot;sandbox
// +kubebuilder:validation:XValidation:rule="has(self.image) || has(self.workload) || !has(self.machine)",message="a snapshot or a parent fixes the machine"
// +kubebuilder:validation:XValidation:rule="has(self.image) || !has(self.command) && !has(self.disk)",message="command and disk need an image"
type Source struct {
	// Image is the reference of a container image, or a built-in image.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image,omitempty"`
	// Workload runs ramify's test guest in place of Linux.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	Workload string `json:"workload,omitempty"`
	// Snapshot is the name of a Snapshot in this namespace.
	Snapshot Name `json:"snapshot,omitempty"`
	// Sandbox is the name of one in this namespace, which is branched while it runs.
	Sandbox Name `json:"sandbox,omitempty"`

	Machine *Machine `json:"machine,omitempty"`
	// Disk is the size of the guest's disk.
	Disk *resource.Quantity `json:"disk,omitempty"`
	// Command replaces the image's entry point.
	// +kubebuilder:validation:MaxItems=1024
	Command []string `json:"command,omitempty"`
	// Env has variables for each command, which are laid over a parent's.
	// +kubebuilder:validation:MaxProperties=1024
	Env map[string]string `json:"env,omitempty"`
	// Allow, if it is given, has all the host names that the guest may reach, each with or without a port. By default it reaches the internet.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=260
	// +kubebuilder:validation:items:Pattern=`^(\*\.)?([a-z0-9-]+\.)+[a-z][a-z0-9-]*(:[0-9]{1,5})?$`
	// +kubebuilder:validation:items:XValidation:rule="!self.contains('ramify.internal')",message="a sandbox cannot reach its node"
	Allow *[]string `json:"allow,omitempty"`
}

// Name is that of another resource in the same namespace.
//
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
type Name string

// A Machine is what a guest sees of its hardware.
type Machine struct {
	// +kubebuilder:default="512Mi"
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('64Mi')) && !quantity(string(self)).isGreaterThan(quantity('64Gi'))",message="memory must be from 64Mi to 64Gi"
	// +optional
	Memory resource.Quantity `json:"memory"`
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=254
	CPUs int32 `json:"cpus,omitempty"`
	// Baseline is the level of the x86-64 psABI whose features the guest sees. With host, it sees its first node's, and moves only to nodes with the same.
	// +kubebuilder:default=x86-64-v3
	// +kubebuilder:validation:Enum=host;x86-64-v2;x86-64-v3;x86-64-v4
	Baseline string `json:"baseline,omitempty"`
	// Vendor is that of the processor. A guest keeps the one that it has booted on.
	// +kubebuilder:validation:Pattern=`^[A-Za-z]{1,12}$`
	Vendor string `json:"vendor,omitempty"`
	// Features is the label cpu-features of the first node, for the baseline host.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{1,32}$`
	Features string `json:"features,omitempty"`
	// Workload says that the guest is ramify's test guest.
	Workload bool `json:"workload,omitempty"`
}

// HostBaseline is no level, but all that a node's processor has. Each node offers it.
const HostBaseline = "host"

// DefaultMachine has the defaults of the schema.
func DefaultMachine() *Machine {
	return &Machine{Memory: resource.MustParse("512Mi"), CPUs: 1, Baseline: "x86-64-v3"}
}

// Requests are what a VM may use of its node.
type Requests struct {
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('10m'))",message="cpu must be at least 10m"
	CPU *resource.Quantity `json:"cpu,omitempty"`
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('32Mi'))",message="memory must be at least 32Mi"
	Memory *resource.Quantity `json:"memory,omitempty"`
}

// A Phase sums up a sandbox's state.
//
// +kubebuilder:validation:Enum=Pending;Running;Suspended;Moving;Stopped;Failed;Lost
type Phase string

// The phases. Stopped and Failed are final.
const (
	Pending   Phase = "Pending"
	Running   Phase = "Running"
	Suspended Phase = "Suspended"
	Moving    Phase = "Moving"
	Stopped   Phase = "Stopped"
	Failed    Phase = "Failed"
	Lost      Phase = "Lost"
)

// SandboxStatus says where a sandbox is.
type SandboxStatus struct {
	Phase Phase `json:"phase,omitempty"`
	// Node has the VM, or the sole right to start it.
	Node string `json:"node,omitempty"`
	// VM is its id in the node's daemon, once it has started.
	VM string `json:"vm,omitempty"`
	// Placeholder counts the placeholder Pods before its present one.
	Placeholder int32    `json:"placeholder,omitempty"`
	Machine     *Machine `json:"machine,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SandboxList is a list of [Sandbox].
//
// +kubebuilder:object:root=true
type SandboxList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Sandbox `json:"items"`
}

// VMName is unique in the cluster, so that each step can find what an earlier attempt has made.
func (s *Sandbox) VMName() string {
	return fmt.Sprintf("%.36s-%.16s", strings.ReplaceAll(s.Name, ".", "-"), strings.ReplaceAll(string(s.UID), "-", ""))
}

// PlaceholderName is that of the present placeholder for 0, and of the one that it moves to for 1.
func (s *Sandbox) PlaceholderName(ahead int32) string {
	return fmt.Sprintf("%s-%d", s.VMName(), s.Status.Placeholder+ahead)
}

// IsOver reports whether its guest will not run again.
func (s *Sandbox) IsOver() bool { return s.Status.Phase == Stopped || s.Status.Phase == Failed }

// HasVM reports whether its node can act on it. If so that node responds to its Grants and Snapshots, and if not the cluster's controller.
func (s *Sandbox) HasVM() bool { return s.Status.VM != "" && s.Status.Phase != Lost }
