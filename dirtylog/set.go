package dirtylog

import (
	"iter"
	"math/bits"
)

// A Run is Count consecutive pages, starting at page First.
type Run struct {
	First, Count int
}

// End returns the page after the last one of r.
func (r Run) End() int { return r.First + r.Count }

// A Set is a set of page numbers below a fixed limit. Its operations and its memory
// cost in proportion to the pages that it holds, not to the limit, which keeps a pause
// independent of the guest's size. A Set is not safe for concurrent use.
type Set struct {
	limit int
	// blocks holds the words of the bitmap. Each is made for its first page, and then kept.
	blocks []*[64]uint64
	// used has a word for each block, with a bit for each of its words that may be non-zero.
	used []uint64
	// low and high enclose the blocks that may hold a page, so that an empty set costs nothing.
	low, high int
}

// NewSet returns an empty set for the pages below limit.
func NewSet(limit int) *Set {
	blocks := (limit + 64*64 - 1) / (64 * 64)
	return &Set{limit: limit, blocks: make([]*[64]uint64, blocks), used: make([]uint64, blocks), low: blocks}
}

// Has reports whether page is in s.
func (s *Set) Has(page int) bool {
	if page < 0 || page >= s.limit {
		return false
	}
	block := s.blocks[page/64/64]
	return block != nil && block[page/64%64]&(1<<(page%64)) != 0
}

// Add adds the pages of r that lie within the set's limit.
func (s *Set) Add(r Run) {
	s.eachMask(r, s.or)
}

// Remove removes the pages of r.
func (s *Set) Remove(r Run) {
	s.eachMask(r, func(i int, mask uint64) {
		if block := s.blocks[i/64]; block != nil {
			block[i%64] &^= mask
		}
	})
}

// Union adds the pages of other, which must have the same limit.
func (s *Set) Union(other *Set) {
	for i, word := range other.nonZero {
		s.or(i, word)
	}
}

// Clear empties s.
func (s *Set) Clear() {
	for i := range s.nonZero {
		s.blocks[i/64][i%64] = 0
	}
	if s.low < s.high {
		clear(s.used[s.low:s.high])
	}
	s.low, s.high = len(s.used), 0
}

// Count returns the number of pages in s.
func (s *Set) Count() int {
	n := 0
	for _, word := range s.nonZero {
		n += bits.OnesCount64(word)
	}
	return n
}

// Runs yields the pages of s in ascending order, as maximal runs.
func (s *Set) Runs() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		var open Run
		for i, word := range s.nonZero {
			for word != 0 {
				skip := bits.TrailingZeros64(word)
				n := bits.TrailingZeros64(^(word >> skip))
				word &^= mask(skip, n)
				first := i*64 + skip
				if open.Count > 0 && open.End() != first {
					if !yield(open) {
						return
					}
					open.Count = 0
				}
				if open.Count == 0 {
					open.First = first
				}
				open.Count += n
			}
		}
		if open.Count > 0 {
			yield(open)
		}
	}
}

// Split yields r in maximal runs that lie all in s or all outside it, and says which.
func (s *Set) Split(r Run) iter.Seq2[Run, bool] {
	return func(yield func(Run, bool) bool) {
		for first := r.First; first < r.End(); {
			in, end := s.Has(first), first+1
			for end < r.End() && s.Has(end) == in {
				end++
			}
			if !yield(Run{first, end - first}, in) {
				return
			}
			first = end
		}
	}
}

func (s *Set) or(i int, word uint64) {
	if s.blocks[i/64] == nil {
		s.blocks[i/64] = new([64]uint64)
	}
	s.blocks[i/64][i%64] |= word
	s.used[i/64] |= 1 << (i % 64)
	s.low, s.high = min(s.low, i/64), max(s.high, i/64+1)
}

// orWords adds a plain bitmap that starts at word base.
func (s *Set) orWords(base int, words []uint64) {
	for i, word := range words {
		if word != 0 {
			s.or(base+i, word)
		}
	}
}

func (s *Set) nonZero(yield func(int, uint64) bool) {
	for u := s.low; u < s.high; u++ {
		for used := s.used[u]; used != 0; used &= used - 1 {
			i := u*64 + bits.TrailingZeros64(used)
			if word := s.blocks[u][i%64]; word != 0 && !yield(i, word) {
				return
			}
		}
	}
}

// eachMask calls do for each word that r touches, with r's bits in that word.
func (s *Set) eachMask(r Run, do func(i int, mask uint64)) {
	for page, end := max(r.First, 0), min(r.End(), s.limit); page < end; {
		n := min(64-page%64, end-page)
		do(page/64, mask(page%64, n))
		page += n
	}
}

func mask(first, count int) uint64 {
	return ^uint64(0) >> (64 - count) << first
}
