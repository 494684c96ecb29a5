package rootfs

import (
	"archive/tar"
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/guest/internal/apt"
)

const dpkgDir = "var/lib/dpkg"

// A database is the files in dpkgDir, by name. dpkg(1), deb-conffiles(5) and deb-triggers(5) describe them.
type database map[string]entry

func (db database) append(name, text string) {
	db[name] = file(path.Join(dpkgDir, name), db[name].text+text)
}

// registerPackages records the packages as installed, so that apt can add to them, upgrade them and remove them.
func (r *root) registerPackages(ctx context.Context) error {
	r.progress("writing dpkg's database")
	db := database{}
	db.append("info/format", "1\n")
	db.append("available", "")
	db.append("triggers/Unincorp", "")
	for _, p := range r.packages {
		if err := r.register(ctx, db, p); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(db)) {
		if err := r.add(db[name]); err != nil {
			return err
		}
	}
	return nil
}

func (r *root) register(ctx context.Context, db database, p unpacked) error {
	control := map[string]entry{}
	err := apt.WalkControl(ctx, p.deb, func(h *tar.Header, content io.Reader) error {
		text, err := io.ReadAll(content)
		if h.Typeflag == tar.TypeReg {
			control[path.Base(h.Name)] = file("", string(text)).withMode(h.Mode)
		}
		return err
	})
	if err != nil {
		return err
	}
	stanza := strings.TrimSpace(control["control"].text) + "\n"
	delete(control, "control")
	name := field(stanza, "Package")
	if field(stanza, "Multi-Arch") == "same" {
		name += ":" + field(stanza, "Architecture")
	}
	conffiles, err := r.conffilesField(control["conffiles"].text)
	if err != nil {
		return err
	}
	db.append("status", stanza+"Status: install ok installed\n"+conffiles+"\n")
	db.addInterests(name, control["triggers"].text)

	// Files that the image omits are in neither list.
	control["list"] = file("", "/.\n"+strings.TrimPrefix(strings.Join(p.files, "\n")+"\n", "/\n"))
	var sums strings.Builder
	for line := range strings.Lines(control["md5sums"].text) {
		if _, name, _ := strings.Cut(strings.TrimSpace(line), "  "); r.image.Has(name) {
			sums.WriteString(line)
		}
	}
	control["md5sums"] = file("", sums.String())
	for suffix, e := range control {
		e.name = path.Join(dpkgDir, "info", name+"."+suffix)
		db[e.name] = e
	}
	return nil
}

// conffilesField gives the checksums by which an upgrade tells whether a user has changed a file.
func (r *root) conffilesField(list string) (text string, _ error) {
	for line := range strings.Lines(list) {
		// A line that begins with a flag names a file that the package no longer has.
		if name := strings.TrimSpace(line); path.IsAbs(name) {
			content, err := r.read(name)
			if err != nil {
				return "", err
			}
			text += fmt.Sprintf(" %s %x\n", name, md5.Sum([]byte(content)))
		}
	}
	if text != "" {
		text = "Conffiles:\n" + text
	}
	return text, nil
}

// addInterests registers a package for its triggers, such as the one that runs ldconfig.
func (db database) addInterests(name, triggers string) {
	options := map[string]string{"interest": "", "interest-await": "", "interest-noawait": "/noawait"}
	for line := range strings.Lines(triggers) {
		var directive, trigger string
		_, err := fmt.Sscan(line, &directive, &trigger)
		option, isInterest := options[directive]
		if err != nil || !isInterest {
			continue
		}
		if who := name + option + "\n"; path.IsAbs(trigger) {
			db.append("triggers/File", trigger+" "+who)
		} else {
			db.append("triggers/"+trigger, who)
		}
	}
}

// field returns the value of a line NAME: VALUE or NAME="VALUE", or "".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if value, found := strings.CutPrefix(line, name); found && strings.IndexAny(value, ":=") == 0 {
			return strings.Trim(value[1:], " \"'\n")
		}
	}
	return ""
}
