package cluster

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// placeholders returns those of a sandbox, by their names.
func (c controller) placeholders(ctx context.Context, s client.Object) (map[string]*corev1.Pod, error) {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(s.GetNamespace()), client.MatchingFields{v1alpha1.PlaceholderLabel: string(s.GetUID())})
	named := map[string]*corev1.Pod{}
	for i, p := range pods.Items {
		if metav1.IsControlledBy(&p, s) {
			named[p.Name] = &pods.Items[i]
		}
	}
	return named, err
}

// sandbox sees to it that a sandbox has a placeholder where it is, or one to go to.
func (c controller) sandbox(ctx context.Context, s *v1alpha1.Sandbox) error {
	named, err := c.placeholders(ctx, s)
	if err != nil {
		return err
	}
	present, wanted, avoid := s.PlaceholderName(0), s.PlaceholderName(0), ""
	if s.Status.Node != "" && !s.IsOver() {
		node, err := status.Find[corev1.Node](ctx, c, "", s.Status.Node)
		if err == nil && !status.IsUp(node) {
			err = c.Phase(ctx, s, v1alpha1.Lost, "NodeLost", "its node "+s.Status.Node+" is gone or does not respond; it goes on if that comes back, and is not started anywhere else")
		} else if err == nil && node.Spec.Unschedulable {
			avoid = node.Name
		}
		if p := named[present]; err != nil {
			return err
		} else if avoid != "" || !status.Reserves(p) || p.Spec.NodeName != s.Status.Node {
			wanted = s.PlaceholderName(1)
		}
	}
	needsPlace := !s.IsOver() && s.Status.Phase != v1alpha1.Lost && s.DeletionTimestamp == nil
	for name, p := range named {
		if name == present && avoid != "" && needsPlace {
			continue // a drain waits for it
		} else if err := c.dropPlaceholder(ctx, s, p, s.IsOver() || status.HasEnded(p) || name != present && name != wanted); err != nil {
			return err
		}
	}
	if !needsPlace {
		return nil
	} else if p := named[wanted]; p != nil {
		reason, message := whyUnscheduled(p)
		return c.noteScheduling(ctx, s, reason, message)
	}
	return c.addPlaceholder(ctx, s, wanted, avoid)
}

// dropPlaceholder also deletes one whose node has gone or been cordoned before the VM has got there.
func (c controller) dropPlaceholder(ctx context.Context, s *v1alpha1.Sandbox, p *corev1.Pod, unused bool) error {
	if !unused && p.Spec.NodeName != "" && p.Spec.NodeName != s.Status.Node {
		node, err := status.Find[corev1.Node](ctx, c, "", p.Spec.NodeName)
		if err != nil {
			return err
		}
		unused = !status.IsUp(node) || node.Spec.Unschedulable
	}
	if !unused || p.DeletionTimestamp != nil {
		return c.release(ctx, p)
	}
	return client.IgnoreNotFound(c.Delete(ctx, p, client.Preconditions{UID: &p.UID}))
}

func whyUnscheduled(p *corev1.Pod) (reason, message string) {
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return cmp.Or(c.Reason, "Unschedulable"), c.Message
		}
	}
	return "", ""
}

// noteScheduling writes nothing for a sandbox that has never had to wait.
func (c controller) noteScheduling(ctx context.Context, s *v1alpha1.Sandbox, reason, message string) error {
	return c.Update(ctx, s, &s.Status.Conditions, func() {
		if reason != "" || meta.FindStatusCondition(s.Status.Conditions, v1alpha1.Scheduled) != nil {
			status.Set(&s.Status.Conditions, s.Generation, v1alpha1.Scheduled, reason == "", cmp.Or(reason, v1alpha1.Scheduled), cmp.Or(message, "it has a placeholder"))
		}
		if reason != "" && s.Status.Node == "" {
			status.SetPhase(s, v1alpha1.Pending, reason, message)
		}
	})
}

func (c controller) addPlaceholder(ctx context.Context, s *v1alpha1.Sandbox, name, avoid string) error {
	p := placement{Sandbox: s, machine: s.Status.Machine, avoid: avoid, prefer: s.Status.Node}
	switch from := s.Spec.From; {
	case p.machine != nil:
	case from.Sandbox != "":
		parent, reason, message, err := c.whyUnusable(ctx, s.Namespace, from.Sandbox)
		if reason != "" || err != nil {
			return cmp.Or(err, c.noteScheduling(ctx, s, reason, message))
		}
		p.machine, p.prefer = parent.Status.Machine, parent.Status.Node
	case from.Snapshot != "":
		snapshot, err := status.Find[v1alpha1.Snapshot](ctx, c, s.Namespace, string(from.Snapshot))
		if snapshot == nil || snapshot.Status.Machine == nil {
			return cmp.Or(err, c.noteScheduling(ctx, s, "SnapshotNotReady", "the namespace "+s.Namespace+" has no Snapshot "+string(from.Snapshot)+" that is ready"))
		}
		p.machine = snapshot.Status.Machine
	default:
		p.machine = cmp.Or(from.Machine, v1alpha1.DefaultMachine()).DeepCopy()
		p.machine.Workload = from.Workload != ""
	}
	err := client.IgnoreAlreadyExists(c.Create(ctx, p.pod(name, c.image)))
	// A quota or a policy has refused it, and no event says when that would let it in.
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return errors.Join(err, c.noteScheduling(ctx, s, "PlaceholderRefused", err.Error()))
	}
	return err
}
