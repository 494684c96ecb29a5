package wire

import "fmt"

// each returns what reads a frame of items, which is their fields one after the other.
func each[T any](fields func(*codec, *T), use func(T) error) func(payload []byte) error {
	return func(payload []byte) error {
		for c := (codec{decoding: true, buf: payload}); len(c.buf) > 0; {
			var item T
			if fields(&c, &item); c.bad {
				return fmt.Errorf("%w: malformed item", ErrProtocol)
			}
			if err := use(item); err != nil {
				return err
			}
		}
		return nil
	}
}

// sendItems sends as few frames as will hold the items.
func sendItems[T any](s *session, fields func(*codec, *T), items ...T) error {
	var frame []byte
	for i := range items {
		item, err := encode(func(c *codec) { fields(c, &items[i]) })
		if err != nil || len(item) > maxChunk {
			return fmt.Errorf("%w: the limit is %d KiB", ErrTooLarge, maxChunk>>10)
		}
		if len(frame)+len(item) > maxChunk {
			if _, err := (frameWriter{s.frames, kindItems}).Write(frame); err != nil {
				return err
			}
			frame = frame[:0]
		}
		frame = append(frame, item...)
	}
	_, err := frameWriter{s.frames, kindItems}.Write(frame)
	return err
}
