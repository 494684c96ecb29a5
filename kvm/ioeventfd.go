package kvm

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

var ioEventFD = define[ioEventFDArg]("KVM_IOEVENTFD", write, 0x79)

// ioEventFDArg is struct kvm_ioeventfd.
type ioEventFDArg struct {
	_, addr uint64
	_       uint32 // a length of zero matches any write, which Intel's KVM then need not decode
	fd      int32
	_       [40]byte
}

// IOEventFD returns a blocking eventfd that each of the guest's writes to gpa signals, in place of an [MMIOExit].
// It waits for a grace period, so it is worth while only for an address that is written often.
func (vm *VM) IOEventFD(gpa uint64) (*os.File, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	if err := transfer(vm.fd, ioEventFD, &ioEventFDArg{addr: gpa, fd: int32(fd)}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "ioeventfd"), nil
}
