package cluster

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// workerMemory is what a VM's process needs beside its guest's memory, and an eighth of that for its tables and its disk's cache.
const workerMemory = 64 << 20

// A placement is what decides where a sandbox may go.
type placement struct {
	*v1alpha1.Sandbox
	machine *v1alpha1.Machine
	// These name a node, or are empty.
	prefer, avoid string
}

// pod runs a program that only waits, and passes the restricted Pod Security Standard.
func (p placement) pod(name, image string) *corev1.Pod {
	memory := p.machine.Memory.Value()
	requests := corev1.ResourceList{
		corev1.ResourceCPU:    *cmp.Or(p.Spec.Requests.CPU, resource.NewQuantity(int64(p.machine.CPUs), resource.DecimalSI)),
		corev1.ResourceMemory: *cmp.Or(p.Spec.Requests.Memory, resource.NewQuantity(memory+memory/8+workerMemory, resource.BinarySI)),
	}
	// The sandbox's own labels let other sandboxes' affinities find it.
	labels := map[string]string{}
	maps.Copy(labels, p.Labels)
	labels[v1alpha1.PlaceholderLabel] = string(p.UID)
	owner := metav1.NewControllerRef(p, v1alpha1.GroupVersion.WithKind("Sandbox"))
	owner.BlockOwnerDeletion = nil
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: name, Labels: labels, OwnerReferences: []metav1.OwnerReference{*owner}, Finalizers: []string{finalizer}},
		Spec: corev1.PodSpec{
			NodeSelector: p.nodeSelector(), Affinity: p.affinity(), Tolerations: p.Spec.Tolerations, PriorityClassName: p.Spec.PriorityClassName,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(0)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(65534)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "placeholder", Image: image, Command: []string{"/bin/busybox", "sleep", "inf"},
				Resources:       corev1.ResourceRequirements{Requests: requests, Limits: requests},
				SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
			}},
		},
	}
}

func (p placement) nodeSelector() map[string]string {
	selector := map[string]string{}
	maps.Copy(selector, p.Spec.NodeSelector)
	if selector[v1alpha1.Prefix+p.machine.Baseline] = "true"; !p.machine.Workload {
		selector[v1alpha1.LinuxLabel] = "true"
	}
	if p.machine.Vendor != "" {
		selector[v1alpha1.VendorLabel] = p.machine.Vendor
	}
	if p.machine.Features != "" {
		selector[v1alpha1.FeaturesLabel] = p.machine.Features
	}
	return selector
}

func (p placement) affinity() *corev1.Affinity {
	affinity := cmp.Or(p.Spec.Affinity.DeepCopy(), &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	nodes := affinity.NodeAffinity
	byName := func(operator corev1.NodeSelectorOperator, node string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: operator, Values: []string{node}}
	}
	// A sandbox that tolerates every taint would stay on a cordoned node.
	if p.avoid != "" {
		required := cmp.Or(nodes.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)})
		for i, term := range required.NodeSelectorTerms {
			required.NodeSelectorTerms[i].MatchFields = append(term.MatchFields, byName(corev1.NodeSelectorOpNotIn, p.avoid))
		}
		nodes.RequiredDuringSchedulingIgnoredDuringExecution = required
	} else if p.prefer != "" {
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = append(nodes.PreferredDuringSchedulingIgnoredDuringExecution, corev1.PreferredSchedulingTerm{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{byName(corev1.NodeSelectorOpIn, p.prefer)}},
		})
	}
	return affinity
}
