package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const moduleList = "/modules/order"

// loadModules inserts the modules that list names, one a line. A kernel that has all its drivers
// built in needs no list.
func loadModules(list string, insert func(path string) error) error {
	lines, err := os.ReadFile(list)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, path := range strings.Fields(string(lines)) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(list), path)
		}
		if err := insert(path); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load the module %s: %w", path, err)
		}
	}
	return nil
}

func insertModule(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return insertOpenModule(f)
}

func insertOpenModule(f *os.File) error {
	return control(f, func(fd int) error { return unix.FinitModule(fd, "", 0) })
}
