package tarball

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strings"
	"testing"
)

func exceptExcluded(name string, _ bool) (bool, error) { return name != "top/excluded", nil }

func TestAnEntryWithoutDataHidesNoOtherFromTheFilter(t *testing.T) {
	for _, kind := range []byte{tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo} {
		var entry, filtered bytes.Buffer
		must(t, tar.NewWriter(&entry).WriteHeader(&tar.Header{Typeflag: kind, Name: "top/entry", Linkname: "top/kept", Size: 1024}))
		dest := t.TempDir()
		must(t, Filter(&filtered, io.MultiReader(archiveOf("5 top\n0 top/kept x"), &entry, archiveOf("0 top/excluded x")), exceptExcluded),
			Unpack(t.Context(), &filtered, dest, Options{}))
		if _, err := os.Lstat(dest + "/top/excluded"); err == nil {
			t.Errorf("an excluded file passed behind an entry of type %q", kind)
		}
	}
}

func TestTheFilterRefusesAnEntryWhoseLengthIsUnclear(t *testing.T) {
	for _, header := range []tar.Header{
		{Typeflag: tar.TypeGNUSparse, Format: tar.FormatGNU},
		{PAXRecords: map[string]string{"GNU.spars_.major": "9", "GNU.spars_.map": "0,0"}},
		{PAXRecords: map[string]string{"GNU.spars_.minor": "9", "GNU.spars_.map": "0,0"}},
	} {
		var entry bytes.Buffer
		header.Name = "top"
		must(t, tar.NewWriter(&entry).WriteHeader(&header))
		if Filter(io.Discard, strings.NewReader(strings.ReplaceAll(entry.String(), "spars_", "sparse")), exceptExcluded) == nil {
			t.Errorf("%+v was taken", header)
		}
	}
}
