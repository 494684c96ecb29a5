// Package qemu runs QEMU on KVM as the peer of a benchmark, at the best settings
// that we know: the microvm board, qboot, and no device that the guest can do without.
package qemu

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/vmm/internal/emuhost"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

const bios = "qboot.rom"

// Files returns the paths of the program and of the firmware that it will load.
func Files(ctx context.Context) (program string, firmware []string, err error) {
	if program, err = exec.LookPath(emuhost.Program); err != nil {
		return "", nil, fmt.Errorf("the comparison needs %s on PATH: install the package qemu-system-x86", emuhost.Program)
	}
	directories, err := exec.CommandContext(ctx, program, "-L", "help").Output()
	if err != nil {
		return "", nil, fmt.Errorf("ask QEMU where its firmware is: %w", err)
	}
	for directory := range strings.Lines(string(directories)) {
		for _, name := range []string{bios, "pvh.bin", "kvmvapic.bin"} {
			path := filepath.Join(strings.TrimSpace(directory), name)
			if _, err := os.Stat(path); err == nil {
				firmware = append(firmware, path)
			}
		}
	}
	return program, firmware, nil
}

// A Config describes a machine with one vCPU.
type Config struct {
	Memory int64
	// Kernel is an ELF file with a PVH note. Linux has all three files, and the
	// workload guest only this one.
	Kernel, Initramfs, Disk *os.File
	Cmdline                 string
	// Network adds user networking, in which 10.0.2.2 is the host's loopback.
	Network bool
	// Folder, if set, is a directory that virtiofsd serves.
	Folder string
	// Template, if set, is the file that holds memory. An incoming machine maps it privately.
	Template *os.File
	// Incoming makes an empty machine that waits for [VM.Load].
	Incoming bool
}

// A VM is a QEMU process. It is not safe for concurrent use.
type VM struct {
	// Console is what the guest sends on COM1.
	Console *bufio.Reader

	cmd, server            *exec.Cmd
	stderr, serverStderr   bytes.Buffer
	monitor, serial, qtest *net.UnixConn
	messages               *bufio.Reader
	events                 []message // those that came while a response was awaited
}

// Start returns once QEMU takes commands. The process ends with ctx.
func Start(ctx context.Context, c Config) (_ *VM, err error) {
	v := &VM{cmd: exec.CommandContext(ctx, emuhost.Program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-accel", "kvm", "-cpu", "host", "-bios", bios, "-m", fmt.Sprintf("%dM", c.Memory>>20))}
	v.cmd.Stderr, v.cmd.SysProcAttr = &v.stderr, &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	defer func() {
		if err != nil {
			v.Close()
			err = fmt.Errorf("start QEMU: %w %s", err, bytes.TrimSpace(append(v.stderr.Bytes(), v.serverStderr.Bytes()...)))
		}
	}()
	v.describe(c)
	if c.Folder != "" {
		socket, err := v.share(ctx, c)
		if err != nil {
			return nil, err
		}
		defer socket.Close()
	}
	if err := v.launch(); err != nil {
		return nil, err
	}
	v.Console, v.messages = bufio.NewReader(v.serial), bufio.NewReader(v.monitor)
	return v, v.tune(c)
}

func (v *VM) add(args ...string) { v.cmd.Args = append(v.cmd.Args, args...) }

// pass returns the number by which QEMU knows a file.
func (v *VM) pass(f *os.File) string {
	v.cmd.ExtraFiles = append(v.cmd.ExtraFiles, f)
	return strconv.Itoa(2 + len(v.cmd.ExtraFiles))
}

func (v *VM) describe(c Config) {
	path := func(f *os.File) string { return "/proc/self/fd/" + v.pass(f) }
	v.add("-kernel", path(c.Kernel))
	if c.Disk == nil {
		v.add("-M", "microvm,acpi=off,pit=off,pic=off,rtc=off")
	} else {
		// ramify's disk takes no flush either: it is only ever resumed with its memory.
		v.add("-M", "microvm,acpi=on,pit=off,pic=off,rtc=off", "-initrd", path(c.Initramfs), "-append", c.Cmdline,
			"-global", "virtio-mmio.force-legacy=false", "-device", "virtio-blk-device,drive=disk",
			"-drive", "id=disk,if=none,format=raw,cache=unsafe,file.locking=off,file="+path(c.Disk))
	}
	if c.Template != nil {
		v.add("-object", fmt.Sprintf("memory-backend-file,id=ram,mem-path=%s,size=%dM,share=%t", path(c.Template), c.Memory>>20, !c.Incoming), "-M", "memory-backend=ram")
	}
	if c.Network {
		v.add("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-device,netdev=net")
	}
	if c.Incoming {
		v.add("-incoming", "defer")
	}
}

func (v *VM) launch() error {
	for id, ours := range map[string]**net.UnixConn{"monitor": &v.monitor, "serial": &v.serial, "qtest": &v.qtest} {
		near, far, err := unixsock.Pair(syscall.SOCK_STREAM)
		if err != nil {
			return err
		}
		defer far.Close()
		*ours = near.(*net.UnixConn)
		theirs, err := far.(*net.UnixConn).File()
		if err != nil {
			return err
		}
		defer theirs.Close()
		v.add("-chardev", "socket,id="+id+",fd="+v.pass(theirs))
	}
	v.add("-mon", "monitor,mode=control", "-serial", "chardev:serial", "-object", "qtest,id=qtest-server,chardev=qtest,log=none")
	return v.cmd.Start()
}

// Close ends the process.
func (v *VM) Close() {
	for _, cmd := range []*exec.Cmd{v.cmd, v.server} {
		if cmd != nil && cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have ended already, and virtiofsd forks
			_ = cmd.Wait()
		}
	}
	for _, conn := range []*net.UnixConn{v.monitor, v.serial, v.qtest} {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

// Type sends a line to COM1.
func (v *VM) Type(line string) error {
	_, err := io.WriteString(v.serial, line+"\n")
	return err
}

// Await returns what the guest prints before the first line that begins with marker.
func (v *VM) Await(marker string) (string, error) {
	var before strings.Builder
	for {
		line, err := v.Console.ReadString('\n')
		if err != nil {
			return "", fmt.Errorf("QEMU's guest ended after %.300q: %w", before.String()+line, err)
		}
		if strings.HasPrefix(line, marker) {
			return before.String(), nil
		}
		before.WriteString(line)
	}
}

// Store writes a word of guest memory.
func (v *VM) Store(addr, word uint64) error {
	if _, err := fmt.Fprintf(v.qtest, "writeq %#x %#x\n", addr, word); err != nil {
		return err
	}
	response, err := bufio.NewReader(v.qtest).ReadString('\n')
	if err == nil && response != "OK\n" {
		return errors.New("QEMU refused a write to its guest's memory: " + response)
	}
	return err
}
