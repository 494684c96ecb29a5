package main

import (
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"

	"github.com/ramify-vmm/ramify/kvm"
)

// runtimeCalls are those of the Go runtime, and of the C library if the program was linked to it.
var runtimeCalls = []uintptr{
	unix.SYS_BRK, unix.SYS_MUNMAP, unix.SYS_FUTEX, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY,
	unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_RESTART_SYSCALL,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ,
	unix.SYS_CLOCK_GETTIME, unix.SYS_GETTIMEOFDAY, unix.SYS_GETRANDOM, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT,
}

// anyArguments are the other calls that can reach nothing but the process's own memory,
// threads and file descriptors.
var anyArguments = []uintptr{
	// Files and sockets that the daemon has handed over.
	unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_PREADV2, unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_PWRITEV,
	unix.SYS_CLOSE, unix.SYS_FSTAT, unix.SYS_LSEEK, unix.SYS_FTRUNCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC,
	unix.SYS_ACCEPT4, unix.SYS_RECVMSG, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME,
	// The ring tracker interrupts the vCPUs with this.
	unix.SYS_MEMBARRIER,
	unix.SYS_EVENTFD2,
}

// The ioctls of the trackers that do without KVM's log.
const (
	uffdioRegister     = 0xc020_aa00
	uffdioWriteProtect = 0xc018_aa06
	pagemapScan        = 0xc060_6610
)

// program returns the filter. A call that is not listed ends the process, since only
// a compromised worker would make it.
func program(values precompiledseccomp.Values) *seccomp.Program {
	rules := narrowed(uintptr(values["pid"]), uintptr(values["movable"]))
	for _, call := range slices.Concat(runtimeCalls, anyArguments) {
		rules[call] = seccomp.MatchAll{}
	}
	return &seccomp.Program{
		RuleSets: []seccomp.RuleSet{
			{Rules: seccomp.MakeSyscallRules(rules), Action: seccomp.Allow},
			// Libraries look for files that they can do without, such as the time zone's.
			refuse(unix.SYS_OPENAT, unix.EACCES),
			// A filter cannot see the flags of clone3. On this error the C library uses clone.
			refuse(unix.SYS_CLONE3, unix.ENOSYS),
		},
		Options: seccomp.ProgramOptions{
			DefaultAction: seccomp.KillProcess, BadArchAction: seccomp.KillProcess,
			HotSyscalls: []uintptr{unix.SYS_IOCTL},
		},
	}
}

// narrowed returns the calls that are allowed with certain arguments only. movable is
// the highest thread id whose CPUs the process may set.
func narrowed(pid, movable uintptr) map[uintptr]seccomp.SyscallRule {
	const (
		thread     = unix.CLONE_VM | unix.CLONE_FS | unix.CLONE_FILES | unix.CLONE_SIGHAND | unix.CLONE_SYSVSEM | unix.CLONE_THREAD
		goThread   = thread | unix.CLONE_SETTLS
		cThread    = goThread | unix.CLONE_PARENT_SETTID | unix.CLONE_CHILD_CLEARTID
		guardStack = 102 // MADV_GUARD_INSTALL, for the C library
		notCode    = unix.PROT_READ | unix.PROT_WRITE
		punchHole  = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		// A layer's status flags are shared with the daemon and with other workers.
		harmfulFlags = unix.O_DIRECT | unix.O_APPEND | unix.O_ASYNC
	)
	return map[uintptr]seccomp.SyscallRule{
		unix.SYS_IOCTL: oneOf(1, append(kvm.RunningRequests(), pagemapScan, uffdioWriteProtect, uffdioRegister)...),

		unix.SYS_CLONE:             oneOf(0, thread, goThread, cThread),
		unix.SYS_TGKILL:            oneOf(0, pid),
		unix.SYS_KILL:              oneOf(0, pid),
		unix.SYS_SCHED_SETAFFINITY: at(0, seccomp.LessThanOrEqual(movable)),
		unix.SYS_PRCTL:             oneOf(0, unix.PR_SET_VMA),
		unix.SYS_PRLIMIT64:         seccomp.PerArg{seccomp.EqualTo(0), seccomp.EqualTo(unix.RLIMIT_FSIZE)},

		unix.SYS_MMAP:     at(2, seccomp.BitsAllowlist(notCode)),
		unix.SYS_MPROTECT: at(2, seccomp.BitsAllowlist(notCode)),
		unix.SYS_MADVISE: oneOf(2, unix.MADV_DONTNEED, unix.MADV_FREE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_COLLAPSE,
			unix.MADV_POPULATE_READ, unix.MADV_POPULATE_WRITE, unix.MADV_UNMERGEABLE, guardStack),

		unix.SYS_MEMFD_CREATE: at(1, seccomp.BitsAllowlist(unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)),
		unix.SYS_FALLOCATE:    oneOf(1, punchHole),
		unix.SYS_FCNTL: append(oneOf(1, unix.F_GETFL, unix.F_DUPFD_CLOEXEC, unix.F_GET_SEALS, unix.F_ADD_SEALS),
			seccomp.PerArg{1: seccomp.EqualTo(unix.F_SETFL), 2: seccomp.MaskedEqual(harmfulFlags, 0)}),

		// MSG_FASTOPEN would connect.
		unix.SYS_SENDMSG:    oneOf(2, 0),
		unix.SYS_GETSOCKOPT: options(unix.SOL_SOCKET, unix.SO_TYPE),
		unix.SYS_SETSOCKOPT: append(options(unix.SOL_SOCKET, unix.SO_KEEPALIVE, unix.SO_LINGER),
			options(unix.SOL_TCP, unix.TCP_NODELAY, unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT)...),
	}
}

func at(argument int, matcher seccomp.ValueMatcher) (rule seccomp.PerArg) {
	rule[argument] = matcher
	return rule
}

func oneOf(argument int, values ...uintptr) (rule seccomp.Or) {
	for _, value := range values {
		rule = append(rule, at(argument, seccomp.EqualTo(value)))
	}
	return rule
}

func options(level uintptr, names ...uintptr) (rule seccomp.Or) {
	for _, name := range names {
		rule = append(rule, seccomp.PerArg{1: seccomp.EqualTo(level), 2: seccomp.EqualTo(name)})
	}
	return rule
}

func refuse(call uintptr, errno unix.Errno) seccomp.RuleSet {
	return seccomp.RuleSet{
		Rules:  seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{call: seccomp.MatchAll{}}),
		Action: seccomp.ReturnError.Code(uint16(errno)),
	}
}
