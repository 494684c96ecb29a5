package rootfs

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ramify-vmm/ramify/guest/internal/tool"
)

// setUpPython compiles the standard library, which every VM would otherwise
// do again. Bytecode belongs to one version of Python, so the image's own
// interpreter runs here, on the image's own C library.
func (r *root) setUpPython(ctx context.Context) error {
	r.progress("compiling Python's library")
	python, err := filepath.EvalSymlinks(r.stagedPath("bin/python3"))
	if err != nil {
		return err
	}
	const libraries = "lib/x86_64-linux-gnu"
	library := filepath.Join("usr/lib", filepath.Base(python))
	_, err = tool.Call{
		Program: r.stagedPath(libraries + "/ld-linux-x86-64.so.2"), Package: "libc6", Dir: r.staged,
		// With this set, compileall would make Python hash each source at import.
		Env: []string{"SOURCE_DATE_EPOCH="},
		Args: []string{
			"--library-path", libraries + ":usr/" + libraries, python, "-I", "-S", "-B",
			// sitecustomize.py is an absolute link, which here leads to the host's.
			"-m", "compileall", "-qq", "-x", "sitecustomize", "-d", "/" + library, library,
		},
	}.Run(ctx)
	if err != nil {
		return err
	}
	staged := os.DirFS(r.staged)
	err = fs.WalkDir(staged, library, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".pyc" {
			return err
		}
		code, err := fs.ReadFile(staged, name)
		if err != nil {
			return err
		}
		return r.add(file(name, string(code)))
	})
	if err != nil {
		return err
	}
	return r.add(link("usr/bin/python", "python3"), link("usr/bin/awk", "mawk"))
}
