package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func inspectCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "inspect VM",
		Short: "Describe a VM",
		Long:  "Describe a VM: its state, its sizes, where it came from, and its settings.\nIts variables may be secrets, and are not shown.",
		Example: `  ramify inspect a
  ramify inspect a --json | jq -r .state`,
		Args: Arity(1, 1),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			vm, err := c.Sandbox(ctx, args[0])
			if api.HasCode(err, api.CodeNotFound) {
				if _, noTag := c.Snapshot(ctx, args[0]); noTag == nil {
					return fmt.Errorf("%q is a snapshot and not a VM; `ramify snapshot info %[1]s` describes it", args[0])
				}
			}
			if err != nil {
				return err
			}
			return a.Show(vm, func(w io.Writer) { printVM(w, vm) })
		}),
	}
}

func printVM(w io.Writer, vm api.Sandbox) {
	Row(w, "name", vm.Name)
	Row(w, "id", vm.ID)
	Row(w, "state", because(vm.State, vm.Reason))
	if vm.MovingTo != "" {
		Row(w, "may have moved to", vm.MovingTo)
	}
	Row(w, "created", timeText(vm.CreatedAtUnix))
	Row(w, "guest", guestOf(vm.Image, vm.Workload))
	Row(w, "memory", size.Format(vm.MemoryBytes))
	Row(w, "disk", size.Format(vm.DiskBytes))
	Row(w, "cpus", vm.CPUs)
	Row(w, "cpu", cmp.Or(vm.CPU, "host"))
	Row(w, "tracker", vm.Tracker)
	Row(w, "origin", vm.Origin)
	Row(w, "snapshot", vm.SnapshotTag)
	Row(w, "branched from", vm.BranchedFrom)
	Row(w, "branches", vm.BranchCount)
	Row(w, "pool", vm.Pool)
	Row(w, "labels", labelText(vm.Labels))
	Row(w, "ports", portText(vm.Ports))
	for _, f := range vm.Folders {
		Row(w, "folder", f.Dir+":"+f.Path+map[bool]string{true: ":ro"}[f.ReadOnly])
	}
	Row(w, "net", vm.Egress.Net)
	Row(w, "allow", strings.Join(vm.Egress.Allow, ","))
	Row(w, "deny", strings.Join(vm.Egress.Deny, ","))
	Row(w, "secrets", secretText(vm.Secrets))
	Row(w, "expires", timeText(vm.ExpiresAtUnix))
	if vm.IdleSecs > 0 {
		Row(w, "idle", time.Duration(vm.IdleSecs*float64(time.Second)))
	}
	if vm.MemoryLimitMiB != nil {
		Row(w, "memory limit", size.Format(*vm.MemoryLimitMiB<<20))
	}
	if vm.CPULimit != nil {
		Row(w, "cpu limit", *vm.CPULimit)
	}
	if vm.RateLimit != nil {
		Row(w, "rate limit", rateLimitText(*vm.RateLimit))
	}
	if vm.PID != 0 {
		Row(w, "worker pid", vm.PID)
	}
}

func timeText(unix int64) string {
	if unix == 0 {
		return ""
	}
	return time.Unix(unix, 0).Format(time.RFC3339)
}

// parseGuestPort reads 80 or 80/tcp.
func parseGuestPort(text string) (uint16, error) {
	port, err := strconv.ParseUint(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/tcp"), 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a guest's TCP port, such as 80 or 80/tcp", text)
	}
	return uint16(port), nil
}

func portCommand(a *App) *cobra.Command {
	var guest uint16
	return &cobra.Command{
		Use:   "port VM [GUEST]",
		Short: "List a VM's published ports",
		Long:  "List a VM's published ports. Given one of the guest's ports, print only the\naddress on the host that leads to it.",
		Example: `  ramify port web
  curl "http://$(ramify port web 80)/"`,
		Args: Arity(1, 2),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if len(args) == 2 {
				guest, err = parseGuestPort(args[1])
			}
			return err
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			vm, err := c.Sandbox(ctx, args[0])
			if err != nil {
				return err
			}
			if vm.State != api.StateRunning {
				return fmt.Errorf("VM %s publishes no port while its state is %s", vm.Name, vm.State)
			}
			ports := slices.DeleteFunc(append([]api.Port{}, vm.Ports...), func(p api.Port) bool { return guest != 0 && p.Guest != guest })
			if guest != 0 && len(ports) == 0 {
				return fmt.Errorf("VM %s does not publish its port %d; `ramify update %[1]s -p %[2]d` does that", vm.Name, guest)
			}
			return a.Show(ports, func(w io.Writer) {
				for _, p := range ports {
					if guest == 0 {
						fmt.Fprintf(w, "%d/tcp -> ", p.Guest)
					}
					fmt.Fprintln(w, p.Host)
				}
			})
		}),
	}
}
