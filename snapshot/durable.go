package snapshot

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// create has write fill a new file, and then installs it under the path that
// write returns.
func (d directory) create(write func(*os.File) (path string, err error)) error {
	f, err := os.CreateTemp(d.path(incomingDir), "")
	if err != nil {
		return err
	}
	path, err := write(f)
	if err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return install(f, path)
}

func (d directory) createWith(path string, data []byte) error {
	return d.create(func(f *os.File) (string, error) {
		_, err := f.WriteAt(data, 0)
		return path, err
	})
}

// install closes f and moves it to path, or removes it. The contents are synced
// before the rename, so that a name never leads to half a file. The name itself
// is durable only after syncDir.
func install(f *os.File, path string) error {
	err := errors.Join(makeFinal(f), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

// makeFinal syncs a file that is not to be written again.
func makeFinal(f *os.File) error {
	// With the time set back, a write within the clock's present tick still
	// changes the file's stamp.
	if err := errors.Join(f.Chmod(0o400), os.Chtimes(f.Name(), time.Time{}, time.Now().Add(-2*time.Second))); err != nil {
		return err
	}
	return f.Sync()
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// readSmall reads a manifest or a record. A named pipe in its place reads as empty, and does not block.
func readSmall(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if stat.Size() > maxTableBytes {
		return nil, errMalformed
	}
	data := make([]byte, stat.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}
