// Command emptyvm is the floor for a child: the least Go program that makes a VM with interrupt controllers and a
// vCPU. It says so on its standard output, and holds the VM until its input ends. The benchmark builds it from this source.
package main

import (
	"os"
	"syscall"
)

func main() {
	const createVM, createIRQChip, createVCPU = 0xae01, 0xae60, 0xae41
	system, err := syscall.Open("/dev/kvm", syscall.O_RDWR, 0)
	if err != nil {
		panic(err)
	}
	vm := ioctl(uintptr(system), createVM)
	ioctl(vm, createIRQChip)
	ioctl(vm, createVCPU)
	// Whoever reads and writes the other ends reports a failure.
	_, _ = os.Stdout.Write([]byte{'\n'})
	_, _ = os.Stdin.Read(make([]byte, 1))
}

func ioctl(fd, request uintptr) uintptr {
	for {
		switch result, _, errno := syscall.Syscall(syscall.SYS_IOCTL, fd, request, 0); errno {
		case 0:
			return result
		case syscall.EINTR:
		default:
			panic(errno)
		}
	}
}
