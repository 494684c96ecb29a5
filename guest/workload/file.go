package workload

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// File takes the results of [Build] or [BuildSerial], and returns the guest as a
// file in memory, which a machine can boot.
func File(program []byte, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("workload", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "the workload guest")
	if _, err := f.Write(program); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
