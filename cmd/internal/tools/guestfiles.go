package tools

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/guest"
)

func guestFilesCommand(a *app) *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use: "guest-files DIR [IMAGE...]",
		Long: `Write the files that a Linux guest boots from into DIR: kernel, initramfs,
modules, and IMAGE.ext4 for each built-in image that is named (by default
busybox). No daemon is started.

A daemon, or a program that embeds ramify, finds them there if RAMIFY_GUEST_DIR names
the directory, and then needs no apt.`,
		Example: "  ramify guest-files ./guest busybox python",
		Args:    cli.Arity(1, cli.Many),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, images := args[0], args[1:]
			if len(images) == 0 {
				images = []string{"busybox"}
			}
			if err := guest.Save(cmd.Context(), dir, images, a.Notices.Say); err != nil {
				return err
			} else if repair {
				if err := guest.SaveRepair(cmd.Context(), dir, a.Notices.Say); err != nil {
					return err
				}
			}
			return a.Show(map[string]any{"dir": dir, "images": images}, func(io.Writer) {})
		},
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "also write the guest that checks and resizes disks, which only a daemon needs")
	return cmd
}
