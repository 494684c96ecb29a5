package history

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Log {
	t.Helper()
	l, err := Open(path, 3, slog.New(slog.DiscardHandler))
	must(t, err)
	return l
}

func entry(n int64, reason string) Entry {
	return Entry{Created: time.Unix(n, 0), HistoryEntry: api.HistoryEntry{Kind: api.KindSandbox, ID: fmt.Sprint(n), EndReason: reason}}
}

func wantList(t *testing.T, l *Log, f Filter, want string) {
	t.Helper()
	entries, err := l.List(f)
	must(t, err)
	got := ""
	for _, e := range entries {
		got += e.ID + e.EndReason + ";"
	}
	if got != want {
		t.Errorf("%+v gives %q, want %q", f, got, want)
	}
}

func TestOnlyTheOldestEndedEntriesAreForgotten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	l := open(t, path)
	l.Put(entry(1, ""))
	l.Put(entry(2, ""))
	l.Put(entry(3, "removed"))
	must(t, l.Close())
	l = open(t, path)
	defer l.Close()
	l.Put(entry(2, "idle"))
	wantList(t, l, Filter{}, "3removed;2idle;1;")
	l.Put(entry(4, "dead"))
	l.Put(entry(5, ""))
	wantList(t, l, Filter{}, "5;4dead;1;")
	wantList(t, l, Filter{LiveOnly: true}, "5;1;")
	wantList(t, l, Filter{Limit: 1}, "5;")
	wantList(t, l, Filter{Kind: api.KindSnapshot}, "")
}

func TestReconcileMakesUpForACrash(t *testing.T) {
	l := open(t, filepath.Join(t.TempDir(), "history"))
	defer l.Close()
	l.Put(entry(1, ""))
	l.Put(entry(2, ""))
	must(t, l.Reconcile([]Entry{entry(2, "exited"), entry(3, "")}))
	wantList(t, l, Filter{}, "3;2exited;1lost;")
}

func TestADamagedFileIsSetAside(t *testing.T) {
	for _, intact := range []int{0, 2 * os.Getpagesize()} {
		path := filepath.Join(t.TempDir(), "history")
		l := open(t, path)
		l.Put(entry(1, ""))
		must(t, l.Close())
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, append(data[:intact], bytes.Repeat([]byte{0x5a}, len(data)-intact)...), 0o600))

		l = open(t, path)
		l.Put(entry(2, ""))
		wantList(t, l, Filter{}, "2;")
		must(t, l.Close())
		_, err = os.Stat(path + ".damaged")
		must(t, err)
	}
}
