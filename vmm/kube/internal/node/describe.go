package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

// describe labels the node with what its daemon offers. A daemon does not start on a host that fails doctor's checks.
func (c *controller) describe(ctx context.Context) error {
	before, err := status.Find[corev1.Node](ctx, c, "", c.Name)
	if before == nil {
		return err
	}
	n := before.DeepCopy()
	n.Labels, n.Annotations = map[string]string{}, map[string]string{}
	maps.Copy(n.Labels, before.Labels)
	maps.Copy(n.Annotations, before.Annotations)
	maps.DeleteFunc(n.Labels, func(key, _ string) bool { return strings.HasPrefix(key, v1alpha1.Prefix) })
	delete(n.Annotations, v1alpha1.ProblemAnnotation)
	if err := c.offer(ctx, n); err != nil {
		n.Annotations[v1alpha1.ProblemAnnotation] = err.Error()
	}
	if equality.Semantic.DeepEqual(n, before) {
		return nil
	}
	return c.Patch(ctx, n, kube.MergeFrom(before))
}

func (c *controller) offer(ctx context.Context, n *corev1.Node) error {
	daemon, err := c.Daemon.Status(ctx)
	if err != nil {
		return errors.New("its daemon does not respond; see the log of the container daemon")
	}
	listen, err := url.Parse(daemon.Listen)
	if err != nil || listen.Scheme != "https" {
		return errors.New("its daemon does not listen with TLS")
	}
	certificate, err := os.ReadFile(c.CertificateFile)
	if err != nil {
		return err
	}
	n.Annotations[v1alpha1.URLAnnotation], n.Annotations[v1alpha1.CAAnnotation] = "https://"+net.JoinHostPort(c.Host, listen.Port()), string(certificate)
	for _, p := range daemon.Protections {
		if !p.InForce && (p.Name == "seccomp" || p.Name == "cgroup" && !c.Unlimited) {
			return fmt.Errorf("its VMs would lack the protection %s: %s", p.Name, p.Detail)
		}
	}
	n.Labels[v1alpha1.FeaturesLabel] = daemon.CPUFeatures
	for _, baseline := range append(daemon.CPUBaselines, v1alpha1.HostBaseline) {
		n.Labels[v1alpha1.Prefix+baseline] = "true"
	}
	if n.Labels[v1alpha1.VendorLabel] = daemon.CPUVendor; !daemon.RunsLinux {
		return errors.New("its KVM cannot run Linux; `ramify doctor` there says why")
	}
	n.Labels[v1alpha1.LinuxLabel] = "true"
	return nil
}

// target says how a node's daemon is reached.
func (c *controller) target(ctx context.Context, name string) (t client.Target, _ error) {
	n, err := status.Find[corev1.Node](ctx, c, "", name)
	if n == nil || n.Annotations[v1alpha1.URLAnnotation] == "" {
		return t, errors.Join(fmt.Errorf("the node %s has no daemon", name), err)
	}
	t.URL, t.CA = n.Annotations[v1alpha1.URLAnnotation], []byte(n.Annotations[v1alpha1.CAAnnotation])
	t.Token, err = api.ReadToken(c.TokenFile)
	return t, err
}

// withPeer calls use with a client of another node's daemon.
func (c *controller) withPeer(ctx context.Context, name string, use func(*client.Client) error) error {
	t, err := c.target(ctx, name)
	if err != nil {
		return err
	}
	peer, err := t.Client()
	if err != nil {
		return err
	}
	defer peer.Close()
	return use(peer)
}
