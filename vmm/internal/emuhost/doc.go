// Package emuhost runs the daemon on a Linux host whose CPU QEMU emulates, for machines whose own KVM cannot run Linux.
// The emulated CPU has SVM, so that host's /dev/kvm is upstream KVM.
//
// One executable plays three parts:
//
//	the relay   outside; starts QEMU and owns the listeners and the real host's files (Relay)
//	PID 1       inside; mounts, loads modules, reaps orphans and powers off (Init)
//	the server  inside; PID 1's child, which runs the caller's function (Init again)
//
// Two virtio-serial ports join the sides. One carries a multiplexed channel: accepted connections inwards, and calls on
// hostio.Host outwards. The other is the standard error of the programs inside. It is apart from the channel because the
// server's last messages must get out when the server, and the channel with it, has crashed.
package emuhost
