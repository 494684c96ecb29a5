package cluster

import (
	"context"
	"math"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

const budgetName = "ramify-placeholders"

// budget keeps one in each namespace that has a sandbox. It allows no eviction, so a drain waits
// until this controller deletes the placeholder of a VM that has left.
func (c controller) budget(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var some v1alpha1.SandboxList
	if err := c.List(ctx, &some, client.InNamespace(req.Namespace), client.Limit(1)); err != nil {
		return reconcile.Result{}, err
	}
	budget, err := status.Find[policyv1.PodDisruptionBudget](ctx, c, req.Namespace, req.Name)
	switch needed := len(some.Items) > 0; {
	case err != nil || needed == (budget != nil):
	case needed:
		err = client.IgnoreAlreadyExists(c.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name, Labels: map[string]string{v1alpha1.PlaceholderLabel: ""}},
			Spec: policyv1.PodDisruptionBudgetSpec{
				// maxUnavailable would need an owner that can be scaled.
				MinAvailable: new(intstr.FromInt32(math.MaxInt32)),
				Selector:     &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: v1alpha1.PlaceholderLabel, Operator: metav1.LabelSelectorOpExists}}},
			},
		}))
	default:
		err = client.IgnoreNotFound(c.Delete(ctx, budget))
	}
	return reconcile.Result{}, err
}
