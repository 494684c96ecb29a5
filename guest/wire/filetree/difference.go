package filetree

import (
	"cmp"
	"iter"
	"path"
)

// A Difference has two entries for one path. The side that lacks the path has the zero entry.
type Difference struct{ From, To Entry }

// Path returns the path of either side.
func (d Difference) Path() string { return cmp.Or(d.From.Path, d.To.Path) }

// Describe yields A, M or D and a quoted path below dir for each difference. A directory's path ends in a slash.
// One that was added or deleted with files in it is left out, since those tell of it.
func Describe(dir string, all []Difference) iter.Seq2[string, string] {
	return func(yield func(kind, path string) bool) {
		for i, d := range all {
			hasContents := i+1 < len(all) && IsBelow(all[i+1].Path(), d.Path())
			emit := func(kind string, e Entry) bool {
				name := path.Join(dir, e.Path)
				if e.IsDir() {
					name += "/"
				}
				return e.Type() == Absent || kind != "M" && e.IsDir() && hasContents || yield(kind, Quote(name))
			}
			if d.From.Path == d.To.Path && d.From.IsDir() == d.To.IsDir() {
				if !emit("M", d.To) {
					return
				}
			} else if !emit("D", d.From) || !emit("A", d.To) {
				return
			}
		}
	}
}
