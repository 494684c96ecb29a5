package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// A Snapshot is a sandbox's memory, disk and CPU state in a registry.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=snap,categories=ramify
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Sandbox,type=string,JSONPath=.spec.sandbox
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:printcolumn:name=Reference,type=string,priority=1,JSONPath=.status.reference
type Snapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec cannot change; make another Snapshot"
	Spec   SnapshotSpec   `json:"spec"`
	Status SnapshotStatus `json:"status,omitzero"`
}

// SnapshotSpec says what to take, or names what has been pushed.
//
// +kubebuilder:validation:ExactlyOneOf=sandbox;reference
// +kubebuilder:validation:XValidation:rule="has(self.reference) == has(self.machine)",message="a reference needs its machine, and a sandbox has its own"
type SnapshotSpec struct {
	// Sandbox is the name of one in this namespace, which runs on.
	Sandbox Name `json:"sandbox,omitempty"`
	// Reference names a snapshot that `ramify snapshot push` has sent.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Reference string `json:"reference,omitempty"`
	// Machine is that snapshot's, by which its sandboxes are scheduled.
	Machine *Machine `json:"machine,omitempty"`
}

// SnapshotStatus has its reference and its machine once it is ready.
type SnapshotStatus struct {
	Reference string   `json:"reference,omitempty"`
	Machine   *Machine `json:"machine,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SnapshotList is a list of [Snapshot].
//
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Snapshot `json:"items"`
}
