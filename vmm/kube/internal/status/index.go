package status

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// The indexes of the cache, each by the name of what an object waits for or is on.
const (
	BySandbox  = "sandbox"
	BySnapshot = "snapshot"
	ByNode     = "node"
	ByVM       = "vm"
)

// Index must be called before the manager starts.
func Index(ctx context.Context, m manager.Manager) error {
	sandboxes := func(field string, key func(*v1alpha1.Sandbox) string) error {
		return m.GetFieldIndexer().IndexField(ctx, &v1alpha1.Sandbox{}, field, func(o client.Object) []string { return []string{key(o.(*v1alpha1.Sandbox))} })
	}
	// One that has started needs its source no more, so a parent's changes cost nothing for its children.
	waitsFor := func(s *v1alpha1.Sandbox, source v1alpha1.Name) string {
		if s.Status.VM != "" {
			return ""
		}
		return string(source)
	}
	return errors.Join(
		sandboxes(BySandbox, func(s *v1alpha1.Sandbox) string { return waitsFor(s, s.Spec.From.Sandbox) }),
		sandboxes(BySnapshot, func(s *v1alpha1.Sandbox) string { return waitsFor(s, s.Spec.From.Snapshot) }),
		sandboxes(ByNode, func(s *v1alpha1.Sandbox) string { return s.Status.Node }),
		sandboxes(ByVM, (*v1alpha1.Sandbox).VMName),
		m.GetFieldIndexer().IndexField(ctx, &v1alpha1.Snapshot{}, BySandbox, func(o client.Object) []string {
			return []string{string(o.(*v1alpha1.Snapshot).Spec.Sandbox)}
		}),
	)
}

// Dependents enqueues the objects of a list's kind whose index has the name of one that has changed, in its namespace if it has one.
func Dependents(c client.Reader, kind client.ObjectList, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) (requests []reconcile.Request) {
		list := kind.DeepCopyObject().(client.ObjectList)
		_ = c.List(ctx, list, client.InNamespace(changed.GetNamespace()), client.MatchingFields{index: changed.GetName()}) // the cache fails only at its end
		_ = meta.EachListItem(list, func(o runtime.Object) error {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(o.(client.Object))})
			return nil
		})
		return requests
	})
}
