package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GrantLifetime is how long after its creation a [Grant] admits requests, and exists.
const GrantLifetime = 5 * time.Minute

// A Grant lets the holder of a token run commands, use files and read logs in one sandbox. kubectl-ramify makes one for each call.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Sandbox,type=string,JSONPath=.spec.sandbox
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
type Grant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec cannot change"
	Spec   GrantSpec   `json:"spec"`
	Status GrantStatus `json:"status,omitzero"`
}

// GrantSpec holds no secret.
type GrantSpec struct {
	Sandbox Name `json:"sandbox"`
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	TokenSHA256 string `json:"tokenSHA256"`
}

// GrantStatus says where the token works, or why it does not.
type GrantStatus struct {
	Decided bool   `json:"decided,omitempty"`
	URL     string `json:"url,omitempty"`
	CA      string `json:"ca,omitempty"`
	VM      string `json:"vm,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

// GrantList is a list of [Grant].
//
// +kubebuilder:object:root=true
type GrantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Grant `json:"items"`
}

// TimeLeft is negative once the grant has expired.
func (g *Grant) TimeLeft() time.Duration { return time.Until(g.CreationTimestamp.Add(GrantLifetime)) }
