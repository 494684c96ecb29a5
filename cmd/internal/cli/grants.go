package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// Grants are the flags of a command that makes VMs for someone else, who gets no more than they say.
type Grants struct {
	app   *App
	flags bootFlags
}

// AddGrantFlags adds them to a command. Without --net, a VM has no network.
func AddGrantFlags(a *App, cmd *cobra.Command) *Grants {
	g := &Grants{app: a}
	f, req := cmd.Flags(), &g.flags.request
	addBootSizeFlags(cmd, &req.MemoryBytes, &req.DiskBytes, &req.CPUs)
	addVolumeFlag(cmd, &req.Folders, &g.flags.volumes)
	addEgressFlags(cmd, &req.Network, "none")
	addLimitFlags(cmd, &req.MemoryLimitMiB, &req.CPULimit, &req.RateLimit)
	a.addEnvFlags(cmd, &req.Env)
	f.VarP(labelFlag(&req.Labels), "label", "l", "give each VM a label; may be repeated")
	return g
}

// Request pulls the image if need be, reads the flags' files, and returns the request for a VM.
func (g *Grants) Request(ctx context.Context, c *client.Client, image string) (api.CreateRequest, error) {
	req := &g.flags.request
	req.Image, req.Egress.Net = image, cmp.Or(req.Egress.Net, api.NetNone)
	err := completeRequest(ctx, g.app, c, req)
	return *req, err
}

// Create makes a VM, and copies the folders that are to be copied.
func (g *Grants) Create(ctx context.Context, c *client.Client, req api.CreateRequest) (api.Sandbox, error) {
	return createWithCopies(ctx, g.app, c, bootFlags{request: req, volumes: g.flags.volumes}, nil)
}

// Describe says in sentences what each VM gets. It must come after [Grants.Request].
func (g *Grants) Describe() string {
	req := g.flags.request
	text := fmt.Sprintf("A VM runs the image %s, and can reach the internet.", req.Image)
	if !strings.EqualFold(strings.TrimSpace(req.Egress.Net), api.NetPublic) {
		text = fmt.Sprintf("A VM runs the image %s, and cannot reach the internet; only the user can change that.", req.Image)
	}
	if len(req.Egress.Allow) > 0 {
		text += fmt.Sprintf(" It may connect to %s.", strings.Join(req.Egress.Allow, ", "))
	}
	for _, v := range g.flags.volumes {
		text += fmt.Sprintf(map[volumeMode]string{
			volumeCopy:     " %s holds a copy of a folder of the user's.",
			volumeReadOnly: " %s is a folder of the user's, and read-only.",
			volumeWritable: " %s is a folder of the user's: a write changes their files at once, no rollback undoes it, and a branch can only read them.",
		}[v.mode], v.path)
	}
	for _, s := range req.Secrets {
		text += fmt.Sprintf(" $%s works as a credential in the headers of HTTPS requests to %s.", s.Name, strings.Join(s.Hosts, ", "))
	}
	return text
}
