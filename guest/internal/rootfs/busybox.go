package rootfs

import (
	"context"
	"path"
	"strings"

	"github.com/ramify-vmm/ramify/guest/internal/tool"
)

// linkApplets lets busybox stand in for each command that the image lacks.
func (r *root) linkApplets(ctx context.Context) error {
	return r.linkAppletsOf(ctx, r.stagedPath("bin/busybox"))
}

func (r *root) linkAppletsOf(ctx context.Context, busybox string) error {
	list, err := tool.Call{Program: busybox, Package: "busybox-static", Args: []string{"--list-full"}}.Output(ctx)
	if err != nil {
		return err
	}
	for _, applet := range strings.Fields(list) {
		dir, name := path.Split(applet)
		if dir == "" || r.image.Has("bin/"+name) || r.image.Has("sbin/"+name) {
			continue
		}
		if err := r.add(link(applet, "/usr/bin/busybox")); err != nil {
			return err
		}
	}
	return nil
}
