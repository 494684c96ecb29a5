package snapshot

import "maps"

// SameImage reports whether two disks lie on one image. It may miss that for a snapshot that was imported.
func SameImage(a, b *Snapshot) bool {
	images := func(s *Snapshot) map[string]bool {
		ids := map[string]bool{}
		for _, e := range s.disk.extents {
			if e.value.image {
				ids[e.value.id] = true
			}
		}
		return ids
	}
	first := images(a)
	return len(first) > 0 && maps.Equal(first, images(b))
}
