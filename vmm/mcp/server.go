// Package mcp offers a daemon's VMs to a model, as tools of the Model Context Protocol. It is what
// `ramify mcp` runs, and makes no promise to other programs.
package mcp

import (
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// Config is all that a connection is granted. No tool can add to it.
type Config struct {
	Client *client.Client
	// Request is that for each new VM, but for its name. A tool may choose another of the daemon's images.
	Request api.CreateRequest
	// Create makes a VM.
	Create func(context.Context, api.CreateRequest) (api.Sandbox, error)
	// Granted tells the model what its VMs have, in whole sentences.
	Granted string
	// MaxVMs and MaxCheckpoints bound what the connection holds at one time.
	MaxVMs, MaxCheckpoints int
	Version                string
}

const instructions = `These tools run commands in Linux virtual machines. A VM is isolated from the user's machine, so it is the place for ` +
	`anything risky. A branch copies a running VM, with its files, memory and processes, in a fraction of a second. So set a VM up once, ` +
	`take a checkpoint before a risky step, and use try_in_branches to compare alternatives. VMs and checkpoints end with this connection, ` +
	`unless a VM is kept. `

// Serve speaks the protocol until its input or ctx ends, and then removes what the connection has made and not kept.
func Serve(ctx context.Context, cfg Config, in io.Reader, out io.Writer) error {
	s := newSession(cfg)
	server := mcp.NewServer(&mcp.Implementation{Name: "ramify", Version: cfg.Version}, &mcp.ServerOptions{Instructions: instructions + cfg.Granted})
	addTools(server, s)
	err := server.Run(ctx, &mcp.IOTransport{Reader: io.NopCloser(in), Writer: nopCloser{out}})
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, s.close(context.WithoutCancel(ctx)))
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

// An effect is what a tool does to what exists, which a client may ask its user about.
type effect int

const (
	reads effect = iota
	adds
	destroys
)

func add[In, Out any](server *mcp.Server, name string, does effect, description string, run func(context.Context, In) (Out, error)) {
	hints := &mcp.ToolAnnotations{ReadOnlyHint: does == reads, DestructiveHint: new(does == destroys)}
	mcp.AddTool(server, &mcp.Tool{Name: name, Description: description, Annotations: hints},
		func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			out, err := run(ctx, in)
			return nil, out, err
		})
}

func addTools(server *mcp.Server, s *session) {
	add(server, "create", adds, "Start a new Linux VM, and return its name. To get another VM like one that is set up, use branch instead.", s.create)
	add(server, "exec", destroys, "Run a shell command in a VM, and return its exit code and output. Each call has a new shell, but files and "+
		"background processes stay. Start a server as `COMMAND >/tmp/log 2>&1 &`. Long output loses its middle, so send that to a file and read it in parts.", s.exec)
	add(server, "read_file", reads, "Read a file in a VM, or a part of it. The result says where to go on if there is more.", s.readFile)
	add(server, "write_file", destroys, "Create or replace a file in a VM, with its parent directories.", s.writeFile)
	add(server, "list_files", reads, "List one directory of a VM.", s.listFiles)
	add(server, "branch", adds, "Copy a running VM, with its files, memory and processes. The source runs on, and nothing that a copy does affects it.", s.branch)
	add(server, "checkpoint", adds, "Save a VM's whole state, without stopping it. Take one before a step that may go wrong: rollback returns to it, "+
		"and diff shows what has changed since.", s.checkpoint)
	add(server, "rollback", destroys, "Put a VM back to a checkpoint: its files, memory and processes. All that it has done since is lost. "+
		"The checkpoint stays, and can be used again.", s.rollback)
	add(server, "diff", reads, "List the files that a VM has added, changed and deleted, or show the changes as a patch. By default it compares "+
		"the VM with how it began, which for a branch is its source at that moment.", s.diff)
	add(server, "try_in_branches", adds, "Try several commands at once, each in a new branch of a VM, and return each one's result. The source is "+
		"not changed. The branches stay: look at them with diff, go on in the best, and remove the others.", s.try)
	add(server, "publish_port", adds, "Make a VM's TCP port reachable on the loopback address of the daemon's machine, and return that address for the user to open.", s.publish)
	add(server, "list", reads, "List this connection's VMs and checkpoints.", s.list)
	add(server, "keep", adds, "Let a VM outlast this connection, under a name by which the user finds it with `ramify ls`. Use it only if the user wants the VM afterwards.", s.keep)
	add(server, "remove", destroys, "Remove VMs or checkpoints for good.", s.remove)
}
