// Package vmm runs one virtual machine on KVM, inside the caller's process, and
// branches it while it runs. It needs no daemon, no root and no cgo.
//
// [New] makes an empty machine. [Machine.Boot] starts a guest in it, or
// [Machine.Restore] goes on from a snapshot. [Machine.Snapshot] captures memory,
// disk and CPUs at one instant, and [Machine.Branch] makes a running copy. A
// Linux guest with ramify's agent takes commands through [Machine.Agent].
// Package guest prepares the files to boot, and package snapshot stores what is
// captured.
//
// Each vCPU has a thread of its own, which is interrupted with SIGURG, a signal
// that the Go runtime already handles. Pauses are shortest when GOMAXPROCS
// exceeds the number of vCPUs.
package vmm
