package agent

import (
	"errors"
	"os"
	"path"
	"strings"
)

const (
	// agentPath is the only path to the agent once the initramfs is gone.
	agentPath  = "/proc/1/exe"
	libraryDir = "/dev/.ramify/lib" // in memory, and not noexec
)

// agentProgram returns a program that starts the agent again. One that was built with cgo on needs the loader and the C
// library of the initramfs, which the image may lack. They are still there as the agent's mapped files.
func agentProgram() (string, error) {
	const mappedFiles = "/proc/1/map_files/"
	mappings, err := os.ReadDir(mappedFiles)
	libraries, loader := map[string]string{}, ""
	for _, mapping := range mappings {
		target, _ := os.Readlink(mappedFiles + mapping.Name()) // one that is gone is no library
		if name := path.Base(strings.TrimSuffix(target, " (deleted)")); strings.Contains(name, ".so") {
			if libraries[name] = mappedFiles + mapping.Name(); strings.HasPrefix(name, "ld-") {
				loader = libraryDir + "/" + name
			}
		}
	}
	if loader == "" {
		return agentPath, err
	}
	err = os.MkdirAll(libraryDir, 0o700)
	for name, file := range libraries {
		err = errors.Join(err, os.Symlink(file, libraryDir+"/"+name))
	}
	// The kernel gives an interpreter one argument and then the script's own path, which is the only place for the option's
	// value. So the inner script has a name that is also a search path.
	const inner, outer = libraryDir + ":", libraryDir + "/agent"
	return outer, errors.Join(err,
		os.WriteFile(inner, []byte("#!"+loader+" --library-path\n"), 0o700),
		os.WriteFile(outer, []byte("#!"+inner+" "+agentPath+"\n"), 0o700))
}
