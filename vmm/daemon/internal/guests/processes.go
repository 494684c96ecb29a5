package guests

import (
	"context"
	"slices"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
)

// StartProcess is [wire.ProcessClient.StartProcess], with the VM's variables between the defaults and the process's own.
func (s Service) StartProcess(ctx context.Context, ref string, p wire.Launch, out wire.Attachment) (exit wire.Exit, err error) {
	start := time.Now()
	err = s.call(ctx, ref, func(ctx context.Context, g sandbox.Guest) error {
		return s.callAgent(ctx, g, func(ctx context.Context, agent wire.Client) (err error) {
			p.Defaults, p.Env = slices.Concat(p.Defaults, g.Instance.Env(ctx, g.Record.Spec, nil)), g.Record.WithoutSecretVariables(p.Env)
			if exit, err = (wire.ProcessClient{Agent: agent}).StartProcess(ctx, p, out); err == nil {
				g.Instance.RecordWorkingSet(ctx)
				s.CommandRan(time.Since(start))
			}
			return err
		})
	})
	return exit, err
}

// SecretsEnv returns the variables that a program which is running already needs to use the VM's present secrets.
func (s Service) SecretsEnv(ctx context.Context, ref string) (env []string, err error) {
	err = s.call(ctx, ref, func(ctx context.Context, g sandbox.Guest) error {
		env = g.Instance.SecretsEnv(ctx, g.Record.Spec)
		return nil
	})
	return env, err
}
