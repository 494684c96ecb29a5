package wire

import "context"

// DiskVariable, on the kernel's command line, tells the agent how to treat its disk. Without
// it, the agent mounts whatever the kernel accepts.
const (
	DiskVariable = "ramify_disk"
	// DiskCheck makes the agent print DiskNeedsRepair and power off, rather than mount
	// a file system that may be inconsistent.
	DiskCheck = "check"
	// DiskRepair leaves the disk unmounted and the initramfs as the root, for commands that repair it.
	DiskRepair = "repair"

	DiskNeedsRepair = "the disk needs a file system check"
	DiskDevice      = "/dev/vda"
)

// CheckpointDisk commits and erases the root's journal, after which the disk holds nothing of the
// files that have been deleted. With sync it first writes the page cache back, unless the agent is too old.
func (c Client) CheckpointDisk(ctx context.Context, sync bool) error {
	cl := call{kind: kindCheckpoint}
	if sync {
		cl.request = func(c *codec) { number(c, new(1)) }
	}
	return c.doIfCapable(ctx, CanCheckpoint, cl)
}
