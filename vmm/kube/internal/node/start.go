package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

// These labels lead from a VM, and from the snapshots of it, to its Sandbox.
const (
	namespaceLabel = "kubernetes.namespace"
	nameLabel      = "kubernetes.name"
)

// start claims the sandbox before it makes the VM. The write fails unless it is based on the latest status, so no two nodes can.
func (t step) start(ctx context.Context) error {
	s := t.s
	if t.next != nil { // it has to leave before it has started
		s.Status.Node, s.Status.Placeholder = "", s.Status.Placeholder+1
		return t.Status().Update(ctx, s)
	} else if !t.isHere(t.present) {
		return nil
	}
	s.Status.Node = t.Name
	if err := t.Status().Update(ctx, s); err != nil {
		return err
	}
	vm, err := t.create(ctx)
	if api.HasCode(err, api.CodeInvalid) || errors.Is(err, errForbidden) {
		return t.Phase(ctx, s, v1alpha1.Failed, "Invalid", err.Error())
	} else if err != nil {
		return errors.Join(err, t.Phase(ctx, s, v1alpha1.Pending, "StartFailed", err.Error()))
	}
	return t.keep(ctx, vm)
}

func (t step) create(ctx context.Context) (vm api.Sandbox, err error) {
	s, from := t.s, t.s.Spec.From
	req := api.CreateRequest{Name: s.VMName(), Labels: map[string]string{namespaceLabel: s.Namespace, nameLabel: s.Name}}
	for _, key := range slices.Sorted(maps.Keys(from.Env)) {
		req.Env = append(req.Env, key+"="+from.Env[key])
	}
	if from.Allow != nil {
		req.Egress = api.Egress{Net: api.NetNone, Allow: *from.Allow}
	}
	if requests := t.present.Spec.Containers[0].Resources.Requests; !t.Unlimited {
		req.MemoryLimitMiB, req.CPULimit = new(requests.Memory().Value()>>20), new(requests.Cpu().AsApproximateFloat64())
	}
	switch {
	case from.Sandbox != "":
		return t.branch(ctx, api.BranchRequest{
			N: 1, Name: req.Name, Labels: req.Labels, Env: req.Env, Network: req.Network, MemoryLimitMiB: req.MemoryLimitMiB, CPULimit: req.CPULimit,
		})
	case from.Snapshot != "":
		req.SnapshotTag, err = t.pull(ctx, s.Namespace, from.Snapshot)
	default:
		m := cmp.Or(from.Machine, v1alpha1.DefaultMachine())
		req.Image, req.Workload, req.Command = from.Image, from.Workload, from.Command
		req.MemoryBytes, req.CPUs, req.CPU = new(wholeMiB(m.Memory.Value())), new(int(m.CPUs)), m.Baseline
		if from.Disk != nil {
			req.DiskBytes = new(wholeMiB(from.Disk.Value()))
		}
		if api.IsImageReference(from.Image) {
			if err = t.checkReference(s.Namespace, from.Image); err == nil {
				err = travel.EnsureImage(ctx, t.Daemon, from.Image)
			}
		}
	}
	if err != nil {
		return vm, err
	}
	return t.Daemon.CreateOne(ctx, req, nil)
}

// wholeMiB lets a size be written in decimal units too.
func wholeMiB(bytes int64) int64 { return bytes >> 20 << 20 }

func (t step) branch(ctx context.Context, req api.BranchRequest) (vm api.Sandbox, _ error) {
	parent, err := status.Find[v1alpha1.Sandbox](ctx, t, t.s.Namespace, string(t.s.Spec.From.Sandbox))
	if parent == nil || parent.Status.VM == "" {
		return vm, cmp.Or(err, fmt.Errorf("there is no running Sandbox %s in the namespace %s", t.s.Spec.From.Sandbox, t.s.Namespace))
	}
	if parent.Status.Node == t.Name {
		_, err = t.Daemon.Branch(ctx, parent.VMName(), req)
	} else {
		var here client.Target
		if here, err = t.target(ctx, t.Name); err == nil {
			err = t.withPeer(ctx, parent.Status.Node, func(peer *client.Client) error {
				_, err := peer.Migrate(ctx, parent.VMName(), here, api.ArrivalRequest{Branch: &req})
				return err
			})
		}
	}
	if err != nil {
		return vm, err
	}
	return t.Daemon.Sandbox(ctx, req.Name)
}
