package wire

import "context"

// Usage is what a guest says that it uses. The sizes are in bytes.
type Usage struct {
	// The ticks are those of all processors since the boot.
	BusyTicks, AllTicks                int64
	Memory, MemoryUsed, MemoryInCaches int64
	Disk, DiskUsed                     int64
}

func (u *Usage) fields(c *codec) {
	for _, n := range []*int64{&u.BusyTicks, &u.AllTicks, &u.Memory, &u.MemoryUsed, &u.MemoryInCaches, &u.Disk, &u.DiskUsed} {
		number(c, n)
	}
}

// Usage measures the guest's processors, memory and root file system.
func (c Client) Usage(ctx context.Context) (Usage, error) {
	var u Usage
	err := c.doIfCapable(ctx, CanUsage, call{kind: kindUsage, response: u.fields})
	return u, err
}
