// Package v1alpha1 has ramify's resources in Kubernetes.
//
// +groupName=ramify-vmm.github.io
// +kubebuilder:object:generate=true
package v1alpha1

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd:maxDescLen=200 paths=. output:crd:dir=../chart/crds

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// GroupVersion is that of all the resources here.
var GroupVersion = schema.GroupVersion{Group: api.KubernetesGroup, Version: "v1alpha1"}

// AddToScheme registers the resources.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &Sandbox{}, &SandboxList{}, &Snapshot{}, &SnapshotList{}, &Grant{}, &GrantList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// Prefix begins each of ramify's labels and annotations. A node has it before each CPU baseline that it offers.
const Prefix = api.KubernetesGroup + "/"

// The labels and annotations of a node.
const (
	// VendorLabel is there only while the node's daemon can take sandboxes.
	VendorLabel   = Prefix + "cpu-vendor"
	FeaturesLabel = Prefix + "cpu-features"
	LinuxLabel    = Prefix + "linux"
	// These say how the daemon is reached, and why it takes no sandbox.
	URLAnnotation     = Prefix + "url"
	CAAnnotation      = Prefix + "ca"
	ProblemAnnotation = Prefix + "problem"
)

// PlaceholderLabel is on each placeholder Pod, with the UID of its Sandbox.
const PlaceholderLabel = Prefix + "placeholder"

// The types of condition.
const (
	Ready = "Ready"
	// Scheduled is added when a placeholder cannot be made or placed.
	Scheduled = "Scheduled"
)
