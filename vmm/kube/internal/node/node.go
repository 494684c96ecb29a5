// Package node is the controller that runs beside each daemon. It keeps no state: the cluster says
// what should be there and the daemon what is, so each step can be killed and repeated.
package node

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// No event says that a daemon is back, or that the login of a pull has expired.
const reconnectWait, pullCheck = 500 * time.Millisecond, 5 * time.Second

// Config describes a node.
type Config struct {
	Name   string
	Daemon *client.Client
	// Host is the address at which others reach the daemon, on the port that it listens on.
	Host string
	// These are read at each use. The token is that of every daemon.
	TokenFile, CertificateFile string
	// Repository holds the snapshots, below a path for each namespace.
	Repository string
	// Unlimited lets VMs use more than their requests, and so needs no cgroup.
	Unlimited bool
}

type controller struct {
	Config
	status.Writer
	// live reads past the cache.
	live kube.Reader
}

// Add adds the controller to a manager.
func Add(m manager.Manager, cfg Config) error {
	c := &controller{cfg, status.Writer{Client: m.GetClient(), Events: m.GetEventRecorder("ramify-node")}, m.GetAPIReader()}
	ofVMs, ofDaemon, ofLeftovers := make(chan event.GenericEvent), make(chan event.GenericEvent), make(chan event.GenericEvent)
	sandboxes := &v1alpha1.SandboxList{}
	self := builder.WithPredicates(predicate.NewPredicateFuncs(func(o kube.Object) bool { return o.GetName() == c.Name }))
	once := handler.EnqueueRequestsFromMapFunc(func(context.Context, kube.Object) []reconcile.Request { return []reconcile.Request{{}} })
	never := func(event.UpdateEvent) bool { return false }
	deletions := builder.WithPredicates(predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }, UpdateFunc: never})
	return errors.Join(
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Sandbox{}, builder.WithPredicates(needsStep)).Owns(&corev1.Pod{}).
			Watches(&v1alpha1.Sandbox{}, status.Dependents(c, sandboxes, status.BySandbox)).
			Watches(&corev1.Node{}, status.Dependents(c, sandboxes, status.ByNode), self).
			WatchesRawSource(source.Channel(ofVMs, status.Dependents(c, sandboxes, status.ByVM))).
			WatchesRawSource(source.Channel(ofDaemon, status.Dependents(c, sandboxes, status.ByNode))).
			Complete(status.Reconciler(c.Client, c.sandbox)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Snapshot{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Watches(&v1alpha1.Sandbox{}, status.Dependents(c, &v1alpha1.SnapshotList{}, status.BySandbox)).
			Complete(status.Reconciler(c.Client, c.snapshot)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).For(&v1alpha1.Grant{}).Complete(status.Reconciler(c.Client, c.grant)),
		builder.ControllerManagedBy(m).WithOptions(status.Options()).Named("node").Watches(&corev1.Node{}, once, self).
			Watches(&v1alpha1.Sandbox{}, once, deletions).Watches(&v1alpha1.Snapshot{}, once, deletions).
			WatchesRawSource(source.Channel(ofLeftovers, once)).
			Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				described := c.describe(ctx)
				pulling, err := c.sweep(ctx)
				if err = errors.Join(described, err); err != nil || !pulling {
					return reconcile.Result{}, err
				}
				return reconcile.Result{RequeueAfter: pullCheck}, nil
			})),
		m.Add(manager.RunnableFunc(func(ctx context.Context) error {
			c.follow(ctx, ofVMs, ofDaemon, ofLeftovers)
			return nil
		})),
	)
}

// needsStep passes over a change of what a controller has reported, so that a step which fails waits for its retry.
var needsStep = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	key := func(o kube.Object) [5]any {
		s := o.(*v1alpha1.Sandbox)
		return [...]any{s.Generation, s.Status.Node, s.Status.VM, s.Status.Placeholder, s.Status.Phase == v1alpha1.Lost}
	}
	return key(e.ObjectOld) != key(e.ObjectNew)
}}

// follow turns the daemon's changes into events: for one VM, for all that this node has, and for what may be left over.
func (c *controller) follow(ctx context.Context, ofVMs, ofDaemon, ofLeftovers chan<- event.GenericEvent) {
	send := func(to chan<- event.GenericEvent, name string) {
		select {
		case to <- event.GenericEvent{Object: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}}:
		case <-ctx.Done():
		}
	}
	for connected := true; ctx.Err() == nil; syncutil.Sleep(ctx, reconnectWait) {
		err := c.Daemon.Follow(ctx, func(change api.Change) {
			switch change.Kind {
			case api.ChangesBegin:
				connected = true
				vms, _ := c.Daemon.Sandboxes(ctx) // if the daemon has gone, the next one begins again
				for _, vm := range vms {
					send(ofVMs, vm.Name)
				}
				send(ofDaemon, c.Name)
				send(ofLeftovers, "")
			case "sandbox.ended", "sandbox.removed":
				send(ofLeftovers, "")
				fallthrough
			case "sandbox.created", "sandbox.started":
				// Its Sandbox may have been deleted while it was being made, or it may have begun a pull.
				if send(ofVMs, change.Name); !c.isWanted(ctx, change.Name) || c.isPulling(ctx, change.ID) {
					send(ofLeftovers, "")
				}
			}
		})
		if connected && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "the daemon does not respond")
			send(ofDaemon, c.Name)
			send(ofLeftovers, "")
		}
		connected = false
	}
}

// isWanted reports whether the cache has the Sandbox of a VM.
func (c *controller) isWanted(ctx context.Context, vm string) bool {
	var found v1alpha1.SandboxList
	return c.List(ctx, &found, kube.MatchingFields{status.ByVM: vm}) == nil && len(found.Items) > 0
}

func (c *controller) isPulling(ctx context.Context, id string) bool {
	vm, _ := c.Daemon.Sandbox(ctx, id) // one that has gone pulls nothing
	return vm.Pull != nil
}

func ignoreMissing(err error) error {
	if api.HasCode(err, api.CodeNotFound) {
		return nil
	}
	return err
}
