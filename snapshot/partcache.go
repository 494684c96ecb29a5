package snapshot

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
)

// maxHashers leaves a large host's other processors to its guests.
const maxHashers = 4

// maxKnownParts bounds the digests that a Store remembers.
const maxKnownParts = 1 << 16

// A partCache holds the digests of the layers and chunks that have been hashed for another store.
type partCache struct {
	names *nameTable

	mu    sync.Mutex      // no other lock is taken while it is held
	known map[string]Part // guarded by mu
}

func (pc *partCache) get(key string) (Part, bool) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	part, known := pc.known[key]
	return part, known
}

func (pc *partCache) put(key string, part Part) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if len(pc.known) >= maxKnownParts {
		clear(pc.known)
	}
	pc.known[key] = part
}

func (pc *partCache) forget(key string) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	delete(pc.known, key)
}

// hashChunks also checks each layer that it reads against its checksum, once, since
// a digest of damaged pages would pass for sound ever after.
func (pc *partCache) hashChunks(ctx context.Context, chunks []chunk, progress func(done, total int64)) ([]Part, error) {
	var (
		parts   = make([]Part, len(chunks))
		unknown = map[int]string{} // keys, by place
		layers  = map[*layer]bool{}
		mu      sync.Mutex // guards done, and calls of progress
		done    int64
	)
	for i, c := range chunks {
		key, err := c.key()
		if err != nil {
			return nil, err
		}
		var known bool
		if parts[i], known = pc.get(key); !known {
			unknown[i] = key
			for _, e := range c.extents {
				layers[e.value] = true
			}
		}
	}
	var total int64
	for i := range unknown {
		total += chunks[i].mappedBytes()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.NumCPU(), maxHashers))
	for l := range layers {
		group.Go(func() error { return pc.checkOnce(ctx, l) })
	}
	for i, c := range chunks {
		if unknown[i] == "" {
			continue
		}
		group.Go(func() (err error) {
			parts[i], err = c.hash(ctx)
			mu.Lock()
			defer mu.Unlock()
			if done += c.mappedBytes(); progress != nil {
				progress(done, total)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, key := range unknown {
		pc.put(key, parts[i])
	}
	return parts, nil
}

func (pc *partCache) checkOnce(ctx context.Context, l *layer) error {
	version, err := l.version()
	if _, checked := pc.get(version); checked || err != nil {
		return err
	}
	err = l.borrow(func(f *layerFile) error {
		_, _, err := f.sum(ctx, func(int, []byte) error { return nil })
		return err
	})
	if err != nil {
		return pc.names.damage(layersDir, l.id, err)
	}
	pc.put(version, Part{})
	return nil
}

func (pc *partCache) partOf(ctx context.Context, l *layer) (Part, error) {
	part, known := pc.get(l.id)
	if known {
		return part, nil
	}
	part, err := l.hash(ctx)
	if err == nil {
		pc.put(l.id, part)
	}
	return part, err
}
