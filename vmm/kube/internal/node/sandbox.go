package node

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// A step is one look at a sandbox.
type step struct {
	*controller
	s    *v1alpha1.Sandbox
	node *corev1.Node
	// These are its present placeholder and the one that it is to move to. Each is nil unless it reserves a place.
	present, next *corev1.Pod
}

// sandbox lets the daemons decide where a VM is, since they keep exactly one copy, and the status who may start one.
func (c *controller) sandbox(ctx context.Context, s *v1alpha1.Sandbox) (err error) {
	t := step{controller: c, s: s}
	// While the cluster takes this node for lost, its word would only be overwritten.
	if t.node, err = status.Find[corev1.Node](ctx, c, "", c.Name); !status.IsUp(t.node) {
		return err
	}
	for ahead, p := range []**corev1.Pod{&t.present, &t.next} {
		if *p, err = status.Find[corev1.Pod](ctx, c, s.Namespace, s.PlaceholderName(int32(ahead))); err != nil {
			return err
		} else if !status.Reserves(*p) || !metav1.IsControlledBy(*p, s) {
			*p = nil
		}
	}
	vm, err := c.Daemon.Sandbox(ctx, s.VMName())
	switch ours := s.Status.Node == c.Name; {
	case err == nil && vm.MovingTo == "":
		return t.keep(ctx, vm)
	case !ours && (s.Status.Node != "" || !t.isHere(t.present)) || s.IsOver():
		return nil
	case err == nil:
		return c.Phase(ctx, s, v1alpha1.Moving, "OutcomeUnknown", "it holds still until the daemon at "+vm.MovingTo+" says whether it has arrived")
	case !api.HasCode(err, api.CodeNotFound):
		if ours {
			err = errors.Join(err, c.Phase(ctx, s, v1alpha1.Pending, "DaemonUnavailable", "the daemon of "+c.Name+" does not respond"))
		}
		return err
	case s.Status.VM == "":
		return t.start(ctx)
	}
	return t.findMoved(ctx)
}

func (t step) isHere(p *corev1.Pod) bool { return p != nil && p.Spec.NodeName == t.Name }

// findMoved is for a VM that is no longer here. If another node has it, that one says so.
func (t step) findMoved(ctx context.Context) error {
	if t.next != nil && !t.isHere(t.next) {
		if err := t.withPeer(ctx, t.next.Spec.NodeName, func(peer *client.Client) error {
			_, err := peer.Sandbox(ctx, t.s.VMName())
			return err
		}); !api.HasCode(err, api.CodeNotFound) {
			return err
		}
	}
	return t.Phase(ctx, t.s, v1alpha1.Lost, "VMMissing", "the daemon of "+t.Name+" no longer has its VM")
}

// keep takes a VM that is here to where and how it should be.
func (t step) keep(ctx context.Context, vm api.Sandbox) (err error) {
	s, leaves := t.s, t.s.Status.Node == t.Name && t.next != nil && !t.isHere(t.next)
	// Only a running VM can move.
	switch runs := !s.Spec.Suspended || leaves; {
	case runs && (vm.State == api.StateSuspended || vm.State != api.StateRunning && vm.Interrupted):
		vm, err = t.Daemon.Start(ctx, vm.ID, api.StartRequest{})
	case !runs && vm.State == api.StateRunning:
		if _, err = t.Daemon.Suspend(ctx, vm.ID, api.SuspendRequest{}); err == nil {
			vm.State = api.StateSuspended
		}
	}
	if err != nil {
		return errors.Join(err, t.Phase(ctx, s, s.Status.Phase, "DaemonRefused", err.Error()))
	} else if leaves && vm.State == api.StateRunning {
		return t.move(ctx, vm)
	}
	return t.Update(ctx, s, &s.Status.Conditions, func() {
		if s.Status.Node, s.Status.VM = t.Name, vm.ID; t.isHere(t.next) {
			s.Status.Placeholder++
		}
		s.Status.Machine = cmp.Or(s.Status.Machine, t.machineOf(vm))
		switch {
		case vm.State == api.StateRunning:
			status.SetPhase(s, v1alpha1.Running, string(v1alpha1.Running), "it runs on "+t.Name)
		case vm.State == api.StateSuspended || vm.Interrupted:
			status.SetPhase(s, v1alpha1.Suspended, string(v1alpha1.Suspended), "it is stored on "+t.Name)
		default:
			status.SetPhase(s, v1alpha1.Stopped, "GuestEnded", vm.State+": "+vm.Reason)
		}
	})
}

func (t step) machineOf(vm api.Sandbox) *v1alpha1.Machine {
	m := &v1alpha1.Machine{
		Memory: *resource.NewQuantity(vm.MemoryBytes, resource.BinarySI), CPUs: int32(vm.CPUs), Baseline: vm.CPU,
		Vendor: t.node.Labels[v1alpha1.VendorLabel], Workload: vm.Workload != "",
	}
	if vm.CPU == "" {
		m.Baseline, m.Features = v1alpha1.HostBaseline, t.node.Labels[v1alpha1.FeaturesLabel]
	}
	return m
}

// move leaves the status to the target, whose daemon tells it of the arrival.
func (t step) move(ctx context.Context, vm api.Sandbox) error {
	to, err := t.target(ctx, t.next.Spec.NodeName)
	if err == nil && t.s.Status.Phase != v1alpha1.Moving {
		if err := t.Update(ctx, t.s, &t.s.Status.Conditions, func() {
			t.s.Status.VM, t.s.Status.Machine = vm.ID, cmp.Or(t.s.Status.Machine, t.machineOf(vm))
			status.SetPhase(t.s, v1alpha1.Moving, string(v1alpha1.Moving), "it is moving to "+t.next.Spec.NodeName)
		}); err != nil {
			return err
		}
	}
	if err == nil {
		_, err = t.Daemon.Migrate(ctx, vm.ID, to, api.ArrivalRequest{})
	}
	if err != nil {
		return errors.Join(err, t.Phase(ctx, t.s, v1alpha1.Moving, "MoveFailed", err.Error()))
	}
	return nil
}
