package tools

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

func imagePullCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "pull REF",
		Long: `Pull a container image from its registry, with your Docker credentials. If the
reference has moved since the last pull, the new image takes the old one's place.`,
		Example: `  ramify image pull python:3.12
  ramify image pull registry.example.com/team/app:v2`,
		Args: cli.Arity(1, 1),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			image, err := travel.PullImage(ctx, c, args[0])
			if err != nil {
				return err
			}
			return a.Show(image, func(w io.Writer) { fmt.Fprintln(w, image.Name) })
		}),
	}
}

func imageImportCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "import FILE NAME",
		Long: `Make an image from a tar archive (plain, gzip, zstd or xz), a directory or an ext4
file. An archive or a directory may hold a root file system, what "docker save" writes,
or an OCI layout. FILE may be - for standard input. The image needs no init and no agent.`,
		Example: `  ramify image import rootfs.tar.gz mine
  docker save web | ramify image import - web`,
		Args: cli.Arity(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withSource(cmd.Context(), args[0], func(source io.Reader) error {
				return a.Connected(cmd.Context(), func(c *client.Client) error {
					image, err := c.ImportImage(cmd.Context(), args[1], source)
					if err != nil {
						return err
					}
					return a.Show(image, func(w io.Writer) { fmt.Fprintln(w, image.Name) })
				})
			})
		},
	}
}

// withSource calls use with the bytes of a file, or with a directory as a tar archive.
func (a *app) withSource(ctx context.Context, path string, use func(io.Reader) error) error {
	if path == "-" {
		return use(a.Input(ctx))
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return use(io.TeeReader(f, &client.Meter{Text: "sending " + path, Total: info.Size(), Report: a.Notices.Bar}))
	}

	r, w := io.Pipe()
	var packer sync.WaitGroup
	packer.Go(func() { _ = w.CloseWithError(guest.TarDir(ctx, w, path)) }) // the reader reports it
	defer packer.Wait()
	defer r.Close()
	return use(r)
}
