package layout

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
)

const module = "github.com/ramify-vmm/ramify/"

// A pkg is what go list says of a package.
type pkg struct {
	ImportPath, Name, Dir, Doc string
	Standard                   bool
	Imports, Deps              []string
	GoFiles, CgoFiles          []string
	ours                       bool
}

// list turns cgo on, as it is for whoever imports ramify or runs go install.
var list = sync.OnceValues(func() ([]*pkg, error) {
	cmd := exec.Command("go", "list", "-deps", "-tags", "linuxguest,soak",
		"-json=ImportPath,Name,Dir,Doc,Standard,Imports,Deps,GoFiles,CgoFiles", module+"...")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=1"), os.Stderr
	out, err := cmd.Output()
	var all []*pkg
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		p := &pkg{}
		err = decoder.Decode(p)
		p.ours = strings.HasPrefix(p.ImportPath, module) || p.ImportPath+"/" == module
		all = append(all, p)
	}
	return all, err
})

// packages returns the module's packages, and all that they need, by import path.
func packages(t *testing.T) (ours []*pkg, all map[string]*pkg) {
	t.Helper()
	listed, err := list()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	all = map[string]*pkg{}
	for _, p := range listed {
		all[p.ImportPath] = p
		if p.ours {
			ours = append(ours, p)
		}
	}
	return ours, all
}

func (p *pkg) String() string { return strings.TrimPrefix(p.ImportPath, module) }

func (p *pkg) directory() string {
	directory, _, _ := strings.Cut(p.String(), "/")
	return directory
}

// under reports whether p is one of the packages, or lies below one.
func (p *pkg) under(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(p.String()+"/", path+"/") })
}

// mayImport has the top-level directories, and what each may import besides itself.
var mayImport = map[string][]string{
	"kvm":      {},
	"dirtylog": {"kvm"},
	"snapshot": {"dirtylog"},
	"devices":  {"dirtylog"},
	"guest":    {"kvm", "dirtylog", "snapshot", "devices"},
	"vmm":      {"kvm", "dirtylog", "snapshot", "devices", "guest"},
	"cmd":      {"kvm", "dirtylog", "snapshot", "devices", "guest", "vmm"},
	"tests":    {"kvm", "dirtylog", "snapshot", "devices", "guest", "vmm", "cmd"},
}

func TestImportsGoDownwards(t *testing.T) {
	ours, all := packages(t)
	for _, p := range ours {
		allowed, ok := mayImport[p.directory()]
		if !ok {
			t.Errorf("%s lies outside the eight top-level directories", p)
		}
		for _, path := range p.Imports {
			if q := all[path]; q != nil && q.ours && !q.under(p.directory()) && !q.under(allowed...) {
				t.Errorf("%s imports %s, but directory %s may import only %v", p, q, p.directory(), allowed)
			}
		}
	}
}

func TestNothingUsesCgo(t *testing.T) {
	ours, _ := packages(t)
	for _, p := range ours {
		if len(p.CgoFiles) > 0 {
			t.Errorf("%s uses cgo in %v", p, p.CgoFiles)
		}
	}
}

// Package net and os/user would link an embedder's program to the C library.
func TestVMMImportsLittle(t *testing.T) {
	_, all := packages(t)
	for _, path := range all[module+"vmm"].Deps {
		var fine bool
		switch q := all[path]; {
		case q.Standard:
			fine = q.under("net/netip") || !q.under("net", "runtime/cgo", "os/user", "os/signal", "os/exec", "flag", "regexp", "testing")
		case q.ours:
			fine = q.under("kvm", "dirtylog", "snapshot", "devices", "guest/wire", "guest/size", "vmm/internal")
		default:
			fine = q.under("golang.org/x/sys", "golang.org/x/sync", "golang.org/x/time/rate", "github.com/cespare/xxhash/v2", "github.com/bobuhiro11/gokvm/bootparam")
		}
		if !fine {
			t.Errorf("importing vmm pulls in %s", path)
		}
	}
}

// An embedder gets the files to boot from package guest, and its program is to stay under 8 MB.
func TestGuestImportsLittle(t *testing.T) {
	_, all := packages(t)
	for _, path := range all[module+"guest"].Deps {
		if all[path].under("net/http", "crypto/tls", "regexp", "github.com/google/go-containerregistry/pkg/v1/remote", "gvisor.dev", "github.com/spf13") {
			t.Errorf("importing guest pulls in %s", path)
		}
	}
}

func TestEveryPackageIsDescribed(t *testing.T) {
	ours, _ := packages(t)
	for _, p := range ours {
		if len(p.GoFiles) > 0 && p.Doc == "" {
			t.Errorf("%s has no doc comment", p)
		}
	}
}

// Each library costs every command its page faults and its init functions. One that few commands need belongs in ramify-tools.
func TestTheCommandLineLinksLittle(t *testing.T) {
	_, all := packages(t)
	for _, path := range all[module+"cmd/ramify"].Deps {
		var fine bool
		switch q := all[path]; {
		case q.Standard:
			fine = !q.under("html/template", "encoding/gob", "expvar", "image", "database", "testing")
		case q.ours:
			fine = q.String() == "kvm" || q.under("cmd/internal/cli", "cmd/internal/interrupt", "cmd/internal/printable", "cmd/internal/tty",
				"dirtylog", "guest/internal/sparse", "guest/program", "guest/size", "guest/wire", "vmm/api", "vmm/client", "vmm/dirsync", "vmm/internal/ignore", "vmm/daemon/control", "vmm/daemon/settings",
				"vmm/internal/home", "vmm/internal/osutil", "vmm/internal/subprocess", "vmm/internal/unixsock", "vmm/internal/wsio")
		default:
			fine = q.under("golang.org/x/sys", "golang.org/x/sync", "golang.org/x/time/rate", "golang.org/x/term", "golang.org/x/text", "github.com/spf13", "github.com/coder/websocket",
				"github.com/pelletier/go-toml/v2", "github.com/schollz/progressbar/v3", "github.com/mitchellh/colorstring", "github.com/rivo/uniseg", "github.com/git-pkgs/gitignore")
		}
		if !fine {
			t.Errorf("ramify links %s", path)
		}
	}
}

func TestTheClientDoesNotLinkTheDaemon(t *testing.T) {
	_, all := packages(t)
	for _, path := range all[module+"vmm/client"].Deps {
		if all[path].under("vmm/daemon") || path == module+"vmm" {
			t.Errorf("importing vmm/client pulls in %s", path)
		}
	}
}
