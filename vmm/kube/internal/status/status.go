// Package status has what both controllers need to read the cluster, and to say what they have found.
package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// Options retries a step that has failed at least twice a minute, since no event says that a registry or a daemon is back.
func Options() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: 8,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Millisecond, 30*time.Second),
	}
}

// Reconciler calls step with an object that exists. A step that has worked on an outdated one is repeated quietly.
func Reconciler[T client.Object](c client.Client, step func(context.Context, T) error) reconcile.Reconciler {
	return reconcile.AsReconciler(c, objectStep[T](step))
}

type objectStep[T client.Object] func(context.Context, T) error

func (step objectStep[T]) Reconcile(ctx context.Context, o T) (reconcile.Result, error) {
	err := step(ctx, o)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 10 * time.Millisecond}, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

// Find returns nil for an object that does not exist.
func Find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Reader, namespace, name string) (P, error) {
	o := P(new(T))
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, o); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return o, nil
}

// IsUp reports whether a node exists and its kubelet responds.
func IsUp(n *corev1.Node) bool {
	return n != nil && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionUnknown
	})
}

// Reserves reports whether a placeholder, which may be nil, holds its requests on a node.
func Reserves(p *corev1.Pod) bool {
	return p != nil && p.Spec.NodeName != "" && !HasEnded(p)
}

// HasEnded reports whether a Pod is being deleted, or will not run again.
func HasEnded(p *corev1.Pod) bool {
	return p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
}

// A Writer writes a status only if it has changed, so that an idle cluster makes no writes. It
// fails if the object has changed since it was read.
type Writer struct {
	client.Client
	Events events.EventRecorder
}

// Update writes what edit changes of an object's status, and sends an event for each condition with a new reason.
func (w Writer) Update(ctx context.Context, o client.Object, conditions *[]metav1.Condition, edit func()) error {
	before, earlier := o.DeepCopyObject(), slices.Clone(*conditions)
	if edit(); equality.Semantic.DeepEqual(before, o) {
		return nil
	}
	if err := w.Status().Update(ctx, o); err != nil {
		return err
	}
	for _, c := range *conditions {
		if old := meta.FindStatusCondition(earlier, c.Type); old == nil || old.Reason != c.Reason {
			kind := corev1.EventTypeWarning
			if c.Status == metav1.ConditionTrue || c.Reason == string(v1alpha1.Suspended) || c.Reason == string(v1alpha1.Moving) {
				kind = corev1.EventTypeNormal
			}
			w.Events.Eventf(o, nil, kind, c.Reason, c.Type, "%s", c.Message)
		}
	}
	return nil
}

// Set sets a condition. The message is cut to what an event may hold.
func Set(conditions *[]metav1.Condition, generation int64, kind string, holds bool, reason, message string) {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, ObservedGeneration: generation, Reason: reason, Message: message}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	for runes := 1000; len(c.Message) > 1024; runes -= 100 {
		c.Message = fmt.Sprintf("%.*s", runes, c.Message)
	}
	meta.SetStatusCondition(conditions, c)
}

// SetPhase also sets the condition Ready.
func SetPhase(s *v1alpha1.Sandbox, phase v1alpha1.Phase, reason, message string) {
	s.Status.Phase = phase
	Set(&s.Status.Conditions, s.Generation, v1alpha1.Ready, phase == v1alpha1.Running, reason, message)
}

// Phase is [SetPhase] and a write.
func (w Writer) Phase(ctx context.Context, s *v1alpha1.Sandbox, phase v1alpha1.Phase, reason, message string) error {
	return w.Update(ctx, s, &s.Status.Conditions, func() { SetPhase(s, phase, reason, message) })
}

// NotReady says why a snapshot is not.
func (w Writer) NotReady(ctx context.Context, s *v1alpha1.Snapshot, reason, message string) error {
	return w.Update(ctx, s, &s.Status.Conditions, func() { Set(&s.Status.Conditions, s.Generation, v1alpha1.Ready, false, reason, message) })
}

// Stored makes a snapshot ready.
func (w Writer) Stored(ctx context.Context, s *v1alpha1.Snapshot, reference string, m *v1alpha1.Machine) error {
	return w.Update(ctx, s, &s.Status.Conditions, func() {
		s.Status.Reference, s.Status.Machine = reference, m
		Set(&s.Status.Conditions, s.Generation, v1alpha1.Ready, true, "Stored", "it is at "+reference)
	})
}
