package dirtylog

import "fmt"

// Gather fills p from the parts, which count as one run of bytes, from offset on.
// It costs far less than a [Memory.Read] for each. Every part up to the last that
// it reads must lie in RAM.
func (m *Memory) Gather(parts []Region, offset int, p []byte) error {
	return m.across(parts, offset, p, func(ram []byte, at int, p []byte) { copy(p, ram[at:]) })
}

// Scatter is the reverse of [Memory.Gather].
func (m *Memory) Scatter(parts []Region, offset int, p []byte) error {
	if !m.alone {
		m.writers.RLock()
		defer m.writers.RUnlock()
	}
	var room [maxBatch]Run
	written := room[:0]
	defer func() { m.shadow.mark(m.writer, written...) }()
	return m.across(parts, offset, p, func(ram []byte, at int, p []byte) {
		// Noted first, since a damaged layer may cut the copy short.
		written = append(written, pagesAround(at, len(p)))
		_ = m.sieve.pass(at, ram[at:][:len(p)], func(to []byte) error { // only this could fail
			copy(to, p)
			return nil
		})
	})
}

// maxBatch is how many parts a Scatter marks without allocating.
const maxBatch = 64

func pagesAround(offset, n int) Run {
	return Run{offset / PageSize, (offset%PageSize + n + PageSize - 1) / PageSize}
}

// across calls move with each piece of p, and its position in RAM.
func (m *Memory) across(parts []Region, offset int, p []byte, move func(ram []byte, at int, p []byte)) error {
	return m.access(0, int(m.size), func(ram []byte) error {
		skip, rest := offset, p
		for _, part := range parts {
			if skip == 0 && len(rest) == 0 {
				break
			}
			at, err := m.offset(part.Addr, part.Size)
			if err != nil {
				return err
			}
			skipped := min(max(skip, 0), int(part.Size))
			if n := min(len(rest), int(part.Size)-skipped); n > 0 && skip >= 0 {
				move(ram, at+skipped, rest[:n])
				rest = rest[n:]
			}
			skip -= skipped
		}
		if skip != 0 || len(rest) > 0 {
			return fmt.Errorf("a buffer is too short for %d bytes at offset %d", len(p), offset)
		}
		return nil
	})
}
