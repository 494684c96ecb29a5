package dirtylog

import (
	"encoding/binary"
	"io"
)

// Linux's Documentation/admin-guide/mm/pagemap.rst specifies the page map.
const (
	pagemapPath      = "/proc/self/pagemap"
	pagemapEntrySize = 8
	pagemapBatch     = 4096 // entries in one read
)

// A PageState is a page's entry in the kernel's page map.
type PageState uint64

const (
	pageExclusive PageState = 1 << 56
	pageOfFile    PageState = 1 << 61
	pageSwapped   PageState = 1 << 62
	pagePresent   PageState = 1 << 63
)

// Present reports whether the page is mapped.
func (s PageState) Present() bool { return s&pagePresent != 0 }

// Private reports whether a present page is this process's alone, which neither a file's page nor the shared page of zeros is.
func (s PageState) Private() bool { return s&(pageOfFile|pageExclusive) == pageExclusive }

// anonymous holds for each page that has been written since it was mapped, and for some others.
func (s PageState) anonymous() bool { return s&pageOfFile == 0 }

// EachPageState visits the pages of ram that are mapped or swapped out. pagemap is this process's /proc/self/pagemap.
func EachPageState(pagemap io.ReaderAt, ram []byte, visit func(page int, state PageState)) error {
	base, pages := int64(address(ram)/PageSize), len(ram)/PageSize
	entries := make([]byte, pagemapBatch*pagemapEntrySize)
	for first := 0; first < pages; first += pagemapBatch {
		count := min(pagemapBatch, pages-first)
		if _, err := pagemap.ReadAt(entries[:count*pagemapEntrySize], (base+int64(first))*pagemapEntrySize); err != nil {
			return err
		}
		for i := range count {
			if state := PageState(binary.NativeEndian.Uint64(entries[i*pagemapEntrySize:])); state&(pagePresent|pageSwapped) != 0 {
				visit(first+i, state)
			}
		}
	}
	return nil
}
