package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// readImage returns the zero value for an image that was not a container's.
func readImage() (image wire.Image, _ error) {
	data, err := os.ReadFile(wire.ImagePath)
	if errors.Is(err, fs.ErrNotExist) {
		return image, nil
	}
	if err == nil {
		err = image.UnmarshalBinary(data)
	}
	if err != nil {
		return wire.Image{}, fmt.Errorf("commands will run without the image's settings, since %s cannot be read: %w", wire.ImagePath, err)
	}
	// Images rely on this, since Docker does it.
	return image, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

type noEntrypoint struct{}

func (noEntrypoint) Error() string { return "the image has no entry point; give a command to run" }
func (noEntrypoint) Unwrap() error { return wire.ErrNoEntrypoint }

// complete fills in what a command leaves to the image.
func (a *agent) complete(cmd wire.Command) (wire.Command, error) {
	if cmd.Entrypoint {
		if len(cmd.Args) == 0 {
			cmd.Args = a.image.Args
		}
		if cmd.Args = slices.Concat(a.image.Entrypoint, cmd.Args); len(cmd.Args) == 0 {
			return cmd, noEntrypoint{}
		}
	}
	cmd.Env, cmd.User = slices.Concat(a.image.Env, cmd.Env), cmp.Or(cmd.User, a.image.User)
	if !path.IsAbs(cmd.Dir) && a.image.Dir != "" {
		cmd.Dir = path.Join(a.image.Dir, cmd.Dir)
	}
	return cmd, nil
}
