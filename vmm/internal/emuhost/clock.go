package emuhost

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// clockTolerance is how wrong the wall clock inside may be before it is stepped.
	clockTolerance = 50 * time.Millisecond

	// clockInterval is how often it is compared with the relay's. It drifts, and stands still while the machine sleeps.
	clockInterval = 15 * time.Second

	clockSamples = 20
)

// A clock keeps the wall clock inside in step with the relay's.
type clock struct {
	channel *channel
	step    func(time.Duration) error
}

func (c clock) keep(ctx context.Context, log io.Writer) {
	ticker := time.NewTicker(clockInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := c.set(); err != nil && ctx.Err() == nil {
				_, _ = fmt.Fprintf(log, "emulated host: %v\n", err)
			}
		}
	}
}

func (c clock) set() error {
	offset, uncertainty, err := c.compare()
	if err == nil && offset.Abs() > max(uncertainty, clockTolerance) {
		err = c.step(offset)
	}
	if err != nil {
		return fmt.Errorf("set the wall clock: %w", err)
	}
	return nil
}

// compare returns how far the relay's clock is ahead, and by how much that may be wrong: half of the round trip. It asks
// again while that is too much, as it is on a loaded machine.
func (c clock) compare() (offset, uncertainty time.Duration, err error) {
	conn, err := c.channel.open(request{Op: opTime})
	if err != nil {
		return 0, 0, err
	}
	defer conn.Close()

	uncertainty = forever
	var reply [8]byte
	for i := 0; i < clockSamples && uncertainty > clockTolerance/2; i++ {
		asked := time.Now()
		if _, err := conn.Write(reply[:1]); err != nil {
			return 0, 0, err
		}
		if _, err := io.ReadFull(conn, reply[:]); err != nil {
			return 0, 0, err
		}
		if half := time.Since(asked) / 2; half < uncertainty {
			theirs := time.Unix(0, int64(binary.BigEndian.Uint64(reply[:])))
			offset, uncertainty = theirs.Sub(asked.Add(half)), half
		}
	}
	return offset, uncertainty, nil
}

// serveTime is the relay's half of compare.
func serveTime(c io.ReadWriter) {
	var buf [8]byte
	for {
		if _, err := io.ReadFull(c, buf[:1]); err != nil {
			return
		}
		binary.BigEndian.PutUint64(buf[:], uint64(time.Now().UnixNano()))
		if _, err := c.Write(buf[:]); err != nil {
			return
		}
	}
}

// stepWallClock has the kernel add the offset, so that a delay before the call does no harm.
func stepWallClock(offset time.Duration) error {
	_, err := unix.Adjtimex(&unix.Timex{Modes: unix.ADJ_SETOFFSET, Time: unix.NsecToTimeval(offset.Nanoseconds())})
	return err
}
