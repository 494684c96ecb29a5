// Command ramify-kube runs ramify's controllers in Kubernetes. The chart starts it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/registry"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/bench"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/cluster"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/node"
	"github.com/ramify-vmm/ramify/vmm/kube/internal/status"
	"github.com/ramify-vmm/ramify/vmm/kube/v1alpha1"
)

func main() {
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	root := &cobra.Command{Use: "ramify-kube", Long: "Run ramify's controllers, with the Pod's account or with KUBECONFIG.", SilenceUsage: true}
	root.AddCommand(clusterCommand(), nodeCommand(), benchCommand(), &cobra.Command{
		Use: "certificate DIR HOST", Short: "Make a daemon's certificate, unless DIR has one for HOST", Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error { return node.EnsureCertificate(args[0], args[1]) },
	})
	if root.ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}

func clusterCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cluster IMAGE", Short: "Keep the placeholder Pods, which run IMAGE", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return run(cmd.Context(), func(m manager.Manager) error { return cluster.Add(cmd.Context(), m, args[0]) })
		},
	}
}

func nodeCommand() *cobra.Command {
	var cfg node.Config
	cmd := &cobra.Command{
		Use: "node NAME HOST", Short: "Run a node's sandboxes in the daemon of RAMIFY_HOME, which others reach at HOST", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			socket, err := client.DefaultSocket()
			if err != nil {
				return err
			}
			cfg.Name, cfg.Host, cfg.Daemon, cfg.Repository = args[0], args[1], client.New(socket), strings.TrimSuffix(cfg.Repository, "/")
			if ref, err := registry.Parse(cfg.Repository + "/namespace"); cfg.Repository != "" && (err != nil || ref.Context().RepositoryStr() == "namespace") {
				return fmt.Errorf("--repository is %q, and must be HOST/PATH with a path that holds nothing else", cfg.Repository)
			}
			return run(cmd.Context(), func(m manager.Manager) error { return node.Add(m, cfg) })
		},
	}
	cmd.Flags().StringVar(&cfg.TokenFile, "token-file", os.Getenv("RAMIFY_TOKEN_FILE"), "the file with the token of all daemons")
	cmd.Flags().StringVar(&cfg.CertificateFile, "tls-cert", os.Getenv("RAMIFY_TLS_CERT"), "the daemon's certificate")
	cmd.Flags().StringVar(&cfg.Repository, "repository", "", "where snapshots are pushed, as HOST/PATH")
	cmd.Flags().BoolVar(&cfg.Unlimited, "unlimited", false, "do not hold VMs to their requests, and so need no cgroup")
	return cmd
}

func benchCommand() *cobra.Command {
	var count uint16
	cmd := &cobra.Command{
		Use: "bench", Short: "Time branches in a namespace of their own, beside the scheduling of a bare Pod", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			rest, err := config.GetConfig()
			if err != nil {
				return err
			}
			c, err := kube.NewWithWatch(rest, kube.Options{Scheme: scheme()})
			if err != nil {
				return err
			}
			return bench.Run(cmd.Context(), c, max(int(count), 1), cmd.OutOrStdout())
		},
	}
	cmd.Flags().Uint16VarP(&count, "count", "n", 500, "make this many sandboxes")
	return cmd
}

func scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	_ = errors.Join(corev1.AddToScheme(s), policyv1.AddToScheme(s), v1alpha1.AddToScheme(s)) // they fail only for a type that is there twice
	return s
}

// run caches only ramify's own Pods and budgets, and listens on no port.
func run(ctx context.Context, add func(manager.Manager) error) error {
	rest, err := config.GetConfig()
	if err != nil {
		return err
	}
	ours, _ := labels.Parse(v1alpha1.PlaceholderLabel) // it is a valid key
	m, err := manager.New(rest, manager.Options{
		Scheme: scheme(), Metrics: server.Options{BindAddress: "0"},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[kube.Object]cache.ByObject{&corev1.Pod{}: {Label: ours}, &policyv1.PodDisruptionBudget{}: {Label: ours}},
		},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(status.Index(ctx, m), add(m)); err != nil {
		return err
	}
	return m.Start(ctx)
}
