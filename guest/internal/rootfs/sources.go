package rootfs

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// addSources points apt at the distribution's own archive. This machine's sources are
// not copied, since they may name a private mirror and hold its credentials.
func (r *root) addSources(context.Context) error {
	release, err := r.read("usr/lib/os-release")
	if err != nil {
		return err
	}
	vendor, suite := baseRelease(release)
	examples, _ := fs.Glob(os.DirFS(r.staged), "usr/share/doc/apt/examples/*sources*") // the pattern is valid
	if vendor == "" || len(examples) == 0 {
		r.progress("the image gets no apt sources, since its packages are of no release of Debian or Ubuntu")
		return nil
	}
	example, err := r.read(examples[0])
	if err != nil {
		return err
	}
	main, security := archivesIn(example)
	source := func(uri, suites string) string {
		return fmt.Sprintf("Types: deb\nURIs: %s\nSuites: %s\nComponents: %s\nSigned-By: /usr/share/keyrings/%s-archive-keyring.gpg\n",
			uri, suites, freeComponents[vendor], vendor)
	}
	sources := source(main, suite+" "+suite+"-updates") + "\n" + source(security, suite+"-security")
	return r.add(file("etc/apt/sources.list.d/"+vendor+".sources", sources), link("etc/dpkg/origins/default", vendor))
}

var freeComponents = map[string]string{"debian": "main", "ubuntu": "main universe"}

// IsDebianFamily reports whether an os-release(5) file is that of Debian, Ubuntu or one of their derivatives.
func IsDebianFamily(release string) bool {
	names := strings.Fields(field(release, "ID") + " " + field(release, "ID_LIKE"))
	return slices.Contains(names, "debian") || slices.Contains(names, "ubuntu")
}

// baseRelease reads os-release(5), in which a derivative names the release that it builds on.
func baseRelease(release string) (vendor, suite string) {
	for _, vendor := range []string{"ubuntu", "debian"} {
		if field(release, "ID") == vendor {
			suite = field(release, "VERSION_CODENAME")
		}
		if suite = cmp.Or(field(release, strings.ToUpper(vendor)+"_CODENAME"), suite); suite != "" {
			return vendor, suite
		}
	}
	return "", ""
}

// archivesIn takes the addresses from apt's example of a sources file, in either format. Its suites may be out of date.
func archivesIn(example string) (main, security string) {
	for line := range strings.Lines(example) {
		words := strings.Fields(line)
		i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "http") })
		if i < 0 || words[0] != "deb" && words[0] != "URIs:" {
			continue
		}
		if main = cmp.Or(main, words[i]); strings.Contains(words[i], "security") {
			security = words[i]
		}
	}
	return main, cmp.Or(security, main)
}
