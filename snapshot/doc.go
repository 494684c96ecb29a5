// Package snapshot keeps the memory, disk and CPU state of machines.
//
// A [Snapshot] is immutable. It maps each page of RAM and of the disk straight
// to the layer that holds it, so reading one never walks a chain, and it keeps
// those layers open, so nothing that is deleted elsewhere can harm it. A
// [Builder] makes the next snapshot from the previous one and the pages written
// since. New layers start in RAM; [Store.Commit] makes them durable under a tag.
//
// The files are described in docs/reference/formats.md.
//
// Only the names in tests/layout/testdata/api.txt are promised to other programs.
package snapshot

import (
	"fmt"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	pageSize = dirtylog.PageSize

	// bufferPages is how much is read or written between looks at a context.
	bufferPages = 256

	// formatVersion is in every file that this package writes, but for a manifest
	// with kernel modules, which has modulesVersion.
	formatVersion  = 1
	modulesVersion = 2
)

// A versionError reports a file that a later release wrote.
type versionError struct{ found, latest uint32 }

func (v versionError) Error() string {
	return fmt.Sprintf("it has format version %d and this ramify reads up to %d; upgrade ramify", v.found, v.latest)
}

func checkVersion(version uint32) error { return checkVersionUpTo(version, formatVersion) }

func checkVersionUpTo(version, latest uint32) error {
	if version == 0 {
		return errMalformed
	}
	if version > latest {
		return versionError{version, latest}
	}
	return nil
}
