package hostio

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/internal/folderrpc"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

func (l *local) ResolveFolder(_ context.Context, dir string, onlyAllowed bool) (string, error) {
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("open %q: %w: give an absolute path", dir, fs.ErrInvalid)
	}
	resolved := resolve(dir)
	if onlyAllowed {
		if _, _, err := findWithin(l.allowed, dir, resolved); err != nil {
			return "", err
		}
	}
	f, err := os.OpenFile(resolved, syscall.O_DIRECTORY, 0)
	if err != nil {
		return "", err
	}
	return resolved, f.Close()
}

func (*local) StartFolderServer(context.Context) (net.Conn, error) {
	worker, err := program.Find(program.Worker)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := unixsock.Pair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	stdin, err := theirs.(*net.UnixConn).File()
	if err == nil {
		defer stdin.Close()
		// Like its worker, it outlives the daemon. It serves one request at a time. With a second processor idle, the runtime leaves it the first while it waits.
		cmd := &exec.Cmd{
			Path: worker, Args: []string{worker, folderrpc.Argument}, Dir: "/", Env: []string{"GOMAXPROCS=2", "GODEBUG=disablethp=1"},
			Stdin: stdin, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		if err = cmd.Start(); err == nil {
			go func() { _ = cmd.Wait() }() // its socket tells of its end
			return ours, nil
		}
	}
	_ = ours.Close()
	return nil, err
}
