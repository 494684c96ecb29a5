// Package faults holds the tests that break things under a running daemon:
// system calls that fail, full disks, cancelled requests, kill -9 and power cuts.
//
// The daemon and its workers are the built programs, watched through package
// inject, so they must run on the tests' own kernel. Where that has no KVM, use
// go test -exec 'emuexec -need ring3'.
package faults
