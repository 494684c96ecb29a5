// Package cluster is the controller of which a cluster has one. It keeps each sandbox's placeholder Pods, and speaks for
// what no node can. It calls no daemon. Its objects have fixed names, so a second one does no harm and no leader is elected.
package cluster

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

type controller struct {
	status.Writer
	// image is that of the placeholders.
	image string
}

// Add adds the controller to a manager.
func Add(ctx context.Context, m manager.Manager, image string) error {
	c := controller{status.Writer{Client: m.GetClient(), Events: m.GetEventRecorder("ramify-cluster")}, image}
	sandboxes := &v1alpha1.SandboxList{}
	// A kubelet reports every few minutes, mostly the same.
	nodeChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		old, now := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return status.IsUp(old) != status.IsUp(now) || old.Spec.Unschedulable != now.Spec.Unschedulable
	}}
	toNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: o.GetNamespace(), Name: budgetName}}}
	})
	toPlaceholders := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, s client.Object) (requests []reconcile.Request) {
		named, _ := c.placeholders(ctx, s) // the cache fails only at its end
		for _, p := range named {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(p)})
		}
		return requests
	})
	return errors.Join(
		m.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, v1alpha1.PlaceholderLabel, func(o client.Object) []string {
			return []string{o.GetLabels()[v1alpha1.PlaceholderLabel]}
		}),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Sandbox{}).Owns(&corev1.Pod{}).
			Watches(&v1alpha1.Sandbox{}, status.Dependents(c, sandboxes, status.BySandbox)).
			Watches(&v1alpha1.Snapshot{}, status.Dependents(c, sandboxes, status.BySnapshot)).
			Watches(&corev1.Node{}, status.Dependents(c, sandboxes, status.ByNode), builder.WithPredicates(nodeChanged)).
			Complete(status.Reconciler(c.Client, c.sandbox)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Snapshot{}).
			Watches(&v1alpha1.Sandbox{}, status.Dependents(c, &v1alpha1.SnapshotList{}, status.BySandbox)).
			Complete(status.Reconciler(c.Client, c.snapshot)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&corev1.Pod{}).
			Watches(&v1alpha1.Sandbox{}, toPlaceholders, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Complete(status.Reconciler(c.Client, c.releaseOrphan)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Grant{}).Complete(reconcile.Func(c.grant)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).Named("budget").
			Watches(&v1alpha1.Sandbox{}, toNamespace, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Watches(&policyv1.PodDisruptionBudget{}, toNamespace, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Complete(reconcile.Func(c.budget)),
	)
}

// whyUnusable returns a reason and a message unless a sandbox's node can act on it.
func (c controller) whyUnusable(ctx context.Context, namespace string, name v1alpha1.Name) (s *v1alpha1.Sandbox, reason, message string, _ error) {
	s, err := status.Find[v1alpha1.Sandbox](ctx, c, namespace, string(name))
	switch {
	case err != nil:
	case s == nil:
		reason, message = "SandboxNotFound", "there is no Sandbox "+string(name)+" in the namespace "+namespace
	case !s.HasVM():
		reason, message = "SandboxNotRunning", "the Sandbox "+s.Name+" is "+string(s.Status.Phase)
	}
	return s, reason, message, err
}

func (c controller) snapshot(ctx context.Context, s *v1alpha1.Snapshot) error {
	if s.Status.Reference != "" {
		return nil
	} else if s.Spec.Reference != "" {
		return c.Stored(ctx, s, s.Spec.Reference, s.Spec.Machine)
	}
	_, reason, message, err := c.whyUnusable(ctx, s.Namespace, s.Spec.Sandbox)
	if reason == "" {
		return err
	}
	return c.NotReady(ctx, s, reason, message)
}

// grant refuses what no node would respond to, and deletes each grant at its end.
func (c controller) grant(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	g, err := status.Find[v1alpha1.Grant](ctx, c, req.Namespace, req.Name)
	if g == nil {
		return reconcile.Result{}, err
	} else if g.TimeLeft() <= 0 {
		return reconcile.Result{}, client.IgnoreNotFound(c.Delete(ctx, g))
	}
	_, _, refusal, err := c.whyUnusable(ctx, g.Namespace, g.Spec.Sandbox)
	if refusal != "" && !g.Status.Decided {
		g.Status = v1alpha1.GrantStatus{Decided: true, Refusal: refusal}
		err = c.Status().Update(ctx, g)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: max(g.TimeLeft(), 1)}, nil
}
