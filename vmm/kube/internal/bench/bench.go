// Package bench times branches in a cluster, beside the scheduling of a bare Pod.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

const (
	// objectTimeout is how long one object may take.
	objectTimeout = 2 * time.Minute
	// settling lets the writes that follow one trial end before the next.
	settling = 100 * time.Millisecond
)

// A run has a namespace of its own.
type run struct {
	client.WithWatch
	namespace string
}

// Run branches the workload guest count times, one after another, and prints each target as met or missed.
func Run(ctx context.Context, c client.WithWatch, count int, out io.Writer) (err error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "ramify-bench-"}}
	if err := c.Create(ctx, namespace); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Delete(context.WithoutCancel(ctx), namespace)) }()
	r, tenth := run{c, namespace.Name}, max(count/10, 1)
	parent, _, err := r.sandbox(ctx, "parent", v1alpha1.Source{Workload: "idle", Machine: &v1alpha1.Machine{Memory: resource.MustParse("64Mi"), Baseline: v1alpha1.HostBaseline}})
	if err != nil {
		return err
	}
	var pods, branches []time.Duration
	for i := range count {
		child, took, err := r.sandbox(ctx, fmt.Sprint("child-", i), v1alpha1.Source{Sandbox: "parent"})
		if branches = append(branches, took); err != nil {
			return err
		} else if i < tenth && child.Status.Node != parent.Status.Node {
			return fmt.Errorf("the node %s has no room for %d sandboxes", parent.Status.Node, tenth)
		} else if i < tenth {
			if took, err = r.barePod(ctx); err != nil {
				return err
			}
			pods = append(pods, took)
		}
	}
	pod, first, last := median(pods), median(branches[:tenth]), median(branches[count-tenth:])
	fmt.Fprintf(out, "median ms: a bare Pod is scheduled in %.1f, each of the first %d branches is ready in %.1f, and each of the last %d of %d in %.1f\n", pod, tenth, first, tenth, count, last)
	report(out, "a branch is ready / a bare Pod is scheduled", first/pod, 2)
	report(out, fmt.Sprintf("each of %d sandboxes / each of %d", count, tenth), median(branches)/first, 1)
	return nil
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

func report(out io.Writer, name string, ratio, most float64) {
	fmt.Fprintf(out, "%-6s  %s  %.2f times, and the target is at most %g\n", map[bool]string{true: "met", false: "MISSED"}[ratio <= most], name, ratio, most)
}

func (r run) sandbox(ctx context.Context, name string, from v1alpha1.Source) (*v1alpha1.Sandbox, time.Duration, error) {
	s := &v1alpha1.Sandbox{Spec: v1alpha1.SandboxSpec{From: from, Requests: v1alpha1.Requests{CPU: new(resource.MustParse("100m"))}}}
	return timed(ctx, r, name, s, &v1alpha1.SandboxList{}, func(s *v1alpha1.Sandbox) bool { return s.Status.Phase == v1alpha1.Running })
}

func (r run) barePod(ctx context.Context) (time.Duration, error) {
	p := &corev1.Pod{Spec: corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "none", Image: "none", ImagePullPolicy: corev1.PullNever}}}}
	p, took, err := timed(ctx, r, "bare", p, &corev1.PodList{}, func(p *corev1.Pod) bool { return p.Spec.NodeName != "" })
	if err == nil {
		err = r.Delete(ctx, p)
	}
	return took, err
}

// timed creates an object, and returns it once it is done.
func timed[T client.Object](ctx context.Context, r run, name string, o T, list client.ObjectList, done func(T) bool) (T, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	o.SetNamespace(r.namespace)
	o.SetName(name)
	changes, err := r.Watch(ctx, list, &client.ListOptions{Namespace: r.namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}, client.MatchingFields{metav1.ObjectNameField: name})
	if err != nil {
		return o, 0, err
	}
	defer changes.Stop()
	time.Sleep(settling)
	start := time.Now()
	if err := r.Create(ctx, o); err != nil {
		return o, 0, err
	}
	for e := range changes.ResultChan() {
		if now, ok := e.Object.(T); ok && e.Type != watch.Deleted && now.GetUID() == o.GetUID() && done(now) {
			return now, time.Since(start), nil
		}
	}
	return o, 0, fmt.Errorf("wait for %s: %w", name, cmp.Or(ctx.Err(), io.ErrUnexpectedEOF))
}
