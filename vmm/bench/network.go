package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/internal/selfsigned"
)

// inNamespace runs a program in a network namespace of its own, whose devices it may set up.
func inNamespace(ctx context.Context, program string, env []string, stdout, stderr io.Writer) error {
	cmd := exec.CommandContext(ctx, program)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), stdout, stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it cleans up
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make a network namespace: %w; this needs root, or user namespaces", err)
	}
	return cmd.Wait()
}

// The links are the loopback device of a suite's own network.
const fastLink, slowLink = "fast", "1 Gbit/s"

func setLink(ctx context.Context, link string) error {
	commands := [][]string{{"ip", "link", "set", "lo", "up"}}
	if link == slowLink {
		commands = append(commands, []string{"tc", "qdisc", "replace", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "256k", "latency", "2ms"})
	}
	for _, args := range commands {
		if _, err := (commandLine{path: args[0]}).run(ctx, args[1:]...); err != nil {
			return err
		}
	}
	return nil
}

// A node is a daemon that others reach over TLS.
type node struct {
	*session
	target client.Target
}

// newNode starts another daemon, on a host of that kind.
func (s *session) newNode(ctx context.Context, host string) (n node, _ error) {
	dir, err := s.scratch(s.dir, false)
	if err != nil {
		return n, err
	}
	certificate, key, err := selfsigned.New("127.0.0.1")
	n.target = client.Target{Token: rand.Text(), CA: certificate}
	write := func(name string, data []byte) string {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	token, cert, keyFile := write("token", []byte(n.target.Token)), write("cert.pem", certificate), write("key.pem", key)
	if err != nil {
		return n, err
	}
	if n.session, err = s.secondSession(ctx, dir, func(c *settings.Config) {
		c.Host, c.Listen, c.TokenFile, c.TLSCert, c.TLSKey = host, "127.0.0.1:0", token, cert, keyFile
	}); err != nil {
		return n, err
	}
	status, err := n.client.Status(ctx)
	n.target.URL = status.Listen
	return n, err
}
