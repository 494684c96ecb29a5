// Package dirtylog knows which pages of a guest have been written.
//
// KVM clears its dirty log when the log is read, and never sees what the VMM
// itself writes into guest memory. Both facts lose pages in a VMM that uses
// the log directly. Here the log is only ever read into a [Shadow], and the
// VMM writes only through a [Memory], which marks the same shadow. Each
// consumer then reads the shadow through a [View] of its own, so that none
// can take a bit from another.
//
// KVM's log is one of several ways to learn what the guest writes. Each is a
// [Method], and a program may bring its own.
package dirtylog

// PageSize is the unit of tracking, whatever size of page backs the memory.
const PageSize = 4096
