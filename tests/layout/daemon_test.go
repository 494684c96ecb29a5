package layout

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// daemonLayers orders the packages under vmm/daemon/internal. Each imports only those of later layers.
var daemonLayers = [][]string{
	{"httpapi/v1", "httpapi/sandkiln", "httpapi/e2b"},
	{"httpapi/connect", "interpreter"},
	{"filediff", "housekeeping"},
	{"guests"},
	{"sandbox"},
	{"pool", "network", "peer", "recovery", "vmtable"},
	{"launcher", "transfer"},
	{"secrets"},
	{"catalog", "images", "workerclient", "record", "httpapi", "metrics"},
	{"branchpoints", "disks", "lazy", "trust"},
	{"spec", "events", "fsck", "store", "history"},
	{"errs", "egress", "foreground", "jsondir", "phase", "watchdog"},
	{"proxy"},
}

func TestTheDaemonsImportsGoDownwards(t *testing.T) {
	const prefix = module + "vmm/daemon/internal/"
	layerOf := func(path string) int {
		return slices.IndexFunc(daemonLayers, func(layer []string) bool { return slices.Contains(layer, strings.TrimPrefix(path, prefix)) })
	}
	ours, _ := packages(t)
	for _, p := range ours {
		if !strings.HasPrefix(p.ImportPath, prefix) {
			continue
		}
		if layerOf(p.ImportPath) < 0 {
			t.Errorf("%s is in no layer", p)
		}
		for _, path := range p.Imports {
			if strings.HasPrefix(path, prefix) && layerOf(path) <= layerOf(p.ImportPath) {
				t.Errorf("%s imports %s, which is not below it", p, strings.TrimPrefix(path, module))
			}
		}
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	const most = 40
	exempt := []string{
		"vmm/client.Client", // it has a method for each route
	}
	ours, _ := packages(t)
	methods := map[string]int{}
	receiver := regexp.MustCompile(`(?m)^func \((?:\w+ )?\*?(\w+)`)
	for _, p := range ours {
		for _, file := range p.GoFiles {
			for _, match := range receiver.FindAllStringSubmatch(read(t, filepath.Join(p.Dir, file)), -1) {
				methods[p.String()+"."+match[1]]++
			}
		}
	}
	if len(methods) == 0 {
		t.Fatal("no method was found")
	}
	for name, n := range methods {
		if n > most && !slices.Contains(exempt, name) {
			t.Errorf("%s has %d methods; split it, so that no type has more than %d", name, n, most)
		}
	}
}
