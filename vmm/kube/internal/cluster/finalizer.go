package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// finalizer makes a drain wait where the budget cannot: that protects no Pod whose kubelet has yet to start it.
const finalizer = v1alpha1.Prefix + "vm"

// release lets a placeholder go, if it is being deleted.
func (c controller) release(ctx context.Context, p *corev1.Pod) error {
	if before := p.DeepCopy(); p.DeletionTimestamp != nil && controllerutil.RemoveFinalizer(p, finalizer) {
		return client.IgnoreNotFound(c.Patch(ctx, p, client.StrategicMergeFrom(before)))
	}
	return nil
}

// releaseOrphan is for a placeholder whose sandbox has gone.
func (c controller) releaseOrphan(ctx context.Context, p *corev1.Pod) error {
	if owner := metav1.GetControllerOf(p); owner != nil {
		if s, err := status.Find[v1alpha1.Sandbox](ctx, c, p.Namespace, owner.Name); err != nil || s != nil && s.UID == owner.UID {
			return err
		}
	}
	return c.release(ctx, p)
}
