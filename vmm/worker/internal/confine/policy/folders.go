package main

import (
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
)

// fileCalls are what package folderfs makes, and what the server's socket needs.
var fileCalls = []uintptr{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_RECVMSG, unix.SYS_CLOSE, unix.SYS_OPENAT, unix.SYS_OPENAT2,
	unix.SYS_STATX, unix.SYS_NAME_TO_HANDLE_AT, unix.SYS_FSTATFS, unix.SYS_GETDENTS64, unix.SYS_READLINKAT, unix.SYS_LSEEK,
	unix.SYS_PREAD64, unix.SYS_PWRITEV2, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_COPY_FILE_RANGE,
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS,
	unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT2,
	unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
}

// folderProgram returns the filter of a folder server.
func folderProgram(values precompiledseccomp.Values) *seccomp.Program {
	worker, rules := narrowed(uintptr(values["pid"]), 0), map[uintptr]seccomp.SyscallRule{}
	for _, call := range []uintptr{
		unix.SYS_CLONE, unix.SYS_TGKILL, unix.SYS_KILL, unix.SYS_PRCTL, unix.SYS_MMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_SENDMSG,
	} {
		rules[call] = worker[call]
	}
	for _, call := range slices.Concat(runtimeCalls, fileCalls) {
		rules[call] = seccomp.MatchAll{}
	}
	return &seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: seccomp.MakeSyscallRules(rules), Action: seccomp.Allow}, refuse(unix.SYS_CLONE3, unix.ENOSYS)},
		Options:  seccomp.ProgramOptions{DefaultAction: seccomp.KillProcess, BadArchAction: seccomp.KillProcess},
	}
}
