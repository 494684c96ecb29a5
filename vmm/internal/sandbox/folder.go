package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
)

// A folder keeps values durably, each in a file of its name.
type folder[T any] struct{ dir string }

func (f folder[T]) path(name string) string { return filepath.Join(f.dir, name+".json") }

func (f folder[T]) save(name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := writeWhole(f.path(name), bytes.NewReader(data)); err != nil {
		return err
	}
	return f.sync()
}

func (f folder[T]) remove(name string) error { return errors.Join(removeFile(f.path(name)), f.sync()) }

func (f folder[T]) sync() error {
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// load returns the values by name. It passes over a damaged file, and leaves it there.
func (f folder[T]) load(log *slog.Logger) (map[string]T, error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return nil, err
	}
	values := map[string]T{}
	for _, entry := range entries {
		name, whole := strings.CutSuffix(entry.Name(), ".json")
		if !whole {
			continue
		}
		data, err := os.ReadFile(f.path(name))
		if err != nil {
			return nil, err
		}
		var value T
		if err := json.Unmarshal(data, &value); err != nil {
			log.Error("passing over a damaged file", "file", f.path(name), "error", err)
			continue
		}
		values[name] = value
	}
	return values, nil
}
