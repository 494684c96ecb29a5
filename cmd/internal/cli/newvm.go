package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// addLifeFlags adds the flags of every command that makes VMs.
func (a *App) addLifeFlags(cmd *cobra.Command, labels *map[string]string, ttl, idle *float64) {
	f := cmd.Flags()
	f.VarP(labelFlag(labels), "label", "l", "give the VM a label; may be repeated")
	f.Var(secondsFlag(ttl), "ttl", "remove the VM after this long, such as 1h30m")
	f.Var(secondsFlag(idle), "idle", "suspend the VM once it has gone unused for this long, until a command or a connection wakes it")
	a.addTimingsFlag(cmd)
}

func (a *App) addTimingsFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.timings, "timings", false, "print the duration of each phase")
}

func (a *App) addEnvFlags(cmd *cobra.Command, env *[]string) {
	cmd.Flags().VarP(envFlag(env), "env", "e", "set a variable for every command in the VM; KEY alone passes on your own value")
	a.addEnvFileFlag(cmd)
}

func addPartialFlag(cmd *cobra.Command, partial *bool) {
	cmd.Flags().BoolVar(partial, "partial", false, "keep the VMs that start even if others fail, and then exit with 1")
}

// showNew prints the ids of new VMs, and reports how each start went.
func (a *App) showNew(v any, vms []api.Sandbox) error {
	failed := 0
	for i, vm := range vms {
		if vm.State == api.StateFailed {
			failed++
			a.Notices.Printf("VM %d of %d failed: %s", i+1, len(vms), vm.Reason)
		} else if !a.JSON {
			a.Notices.Printf("%s is ready (%s)%s%s", vm.Name, Micros(vm.ReadyMicros), claimedFrom(vm), publishedAs(vm))
		}
		a.showPhases(vm.Name, vm.Phases, vm.TotalMicros)
	}
	err := a.Show(v, func(w io.Writer) {
		for _, vm := range vms {
			if vm.State != api.StateFailed {
				fmt.Fprintln(w, vm.ID)
			}
		}
	})
	if err == nil && failed > 0 {
		return ExitCode(CodeFailure)
	}
	return err
}

func claimedFrom(vm api.Sandbox) string {
	if vm.Origin != api.OriginPool {
		return ""
	}
	return ", from the pool " + vm.Pool
}

// showPhases tells where a request's time went, if --timings asks.
func (a *App) showPhases(subject string, phases []api.Phase, total int64) {
	if !a.timings || len(phases) == 0 {
		return
	}
	width := 0
	for _, p := range phases {
		width = max(width, len(p.Name))
	}
	text := fmt.Sprintf("%s took %s", subject, Micros(total))
	for _, p := range phases {
		text += fmt.Sprintf("\n  %-*s  %9s  %3.0f%%", width, p.Name, Micros(p.Micros), 100*float64(p.Micros)/float64(max(total, 1)))
	}
	a.Notices.Say(text)
}
