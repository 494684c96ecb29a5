package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/guest/wire/tarball"
)

// owner returns nil for root by default, so that a set-group-ID directory still passes its group on.
func (a *agent) owner(spec string) (*filetree.Owner, error) {
	user, err := findAccount(cmp.Or(spec, a.image.User), "/etc")
	return ownerOf(user), err
}

func ownerOf(user account) *filetree.Owner {
	if user.credential == nil {
		return nil
	}
	return &filetree.Owner{UID: int(user.credential.Uid), GID: int(user.credential.Gid)}
}

func (a *agent) Put(ctx context.Context, to wire.Destination, r io.Reader) error {
	owner, err := a.owner(to.Owner)
	if err != nil {
		return err
	}
	if to.Archive {
		return tarball.Unpack(ctx, r, to.Path, tarball.Options{KeepSetID: true, Owner: owner, Parents: to.Parents})
	}
	if to.Parents {
		if err := owner.MkdirParents(to.Path); err != nil {
			return err
		}
	}
	_, err = os.Stat(to.Path)
	keepsOwner := owner == nil || to.Owner == "" && !errors.Is(err, fs.ErrNotExist)
	if err := a.WriteFile(ctx, to.Path, r); err != nil || keepsOwner {
		return err
	}
	return os.Chown(to.Path, owner.UID, owner.GID)
}

func (*agent) ListTree(ctx context.Context, dir string, since time.Time, w io.Writer) error {
	options := filetree.WalkOptions{SkipMounts: true, Since: since, Mapped: mappedInodes()}
	if path.Join("/", dir) == "/" {
		options.Skip = func(e filetree.Entry) (bool, error) { return e.Path == wire.SyncDir[1:], nil }
	}
	return filetree.List(ctx, w, dir, options)
}

// mappedInodes returns the files that some process can write through a shared mapping; see proc_pid_maps(5).
func mappedInodes() map[uint64]bool {
	const permissions, inode = 1, 4
	mapped := map[uint64]bool{}
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		if name := p.Name(); name == "1" || name[0] > '9' {
			continue
		}
		maps, _ := os.ReadFile("/proc/" + p.Name() + "/maps") // one that has exited has none
		for line := range strings.Lines(string(maps)) {
			if !strings.Contains(line, "s ") {
				continue
			}
			if fields := strings.Fields(line); len(fields) > inode && strings.Contains(fields[permissions], "w") && strings.HasSuffix(fields[permissions], "s") {
				number, _ := strconv.ParseUint(fields[inode], 10, 64)
				mapped[number] = true
			}
		}
	}
	return mapped
}

func (*agent) ReadTree(ctx context.Context, dir string, digests bool, request io.Reader, w io.Writer) error {
	return filetree.Send(ctx, w, dir, request, digests)
}

func (a *agent) WriteTree(_ context.Context, dir, spec string, r io.Reader, w io.Writer) error {
	owner, err := a.owner(spec)
	if err != nil {
		return err
	}
	return filetree.Receive(w, dir, r, owner)
}

func (*agent) Freeze(context.Context) error {
	if os.Getpid() != 1 {
		return errors.New("only a guest's first process may stop all others")
	}
	_ = unix.Kill(-1, unix.SIGSTOP) // fails only if there is no other process
	return nil
}
