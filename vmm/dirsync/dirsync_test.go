package dirsync

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// A fakeGuest runs the agent's side of each call on a directory of this machine.
type fakeGuest struct {
	root string
	// alter, unless nil, stands between the guest and each stream that it sends.
	alter       func(call string, stream []byte) io.Reader
	moved, read int // bytes of contents, and files that it has hashed
}

func (g *fakeGuest) respond(call string, use func(io.Reader) error, serve func(io.Writer) error) error {
	var out bytes.Buffer
	if err := serve(&out); errors.Is(err, fs.ErrNotExist) {
		return &api.Error{Code: api.CodeNotFound, Message: err.Error()}
	} else if err != nil {
		return err
	}
	if g.alter != nil {
		return use(g.alter(call, out.Bytes()))
	}
	return use(&out)
}

func (*fakeGuest) Sandbox(_ context.Context, vm string) (_ api.Sandbox, err error) {
	if vm != app.VM {
		err = &api.Error{Code: api.CodeNotFound, Message: "no such VM"}
	}
	return api.Sandbox{}, err
}

func (g *fakeGuest) ListTree(ctx context.Context, _, dir string, use func(io.Reader) error) error {
	return g.respond("list", use, func(w io.Writer) error { return filetree.List(ctx, w, g.root+dir, filetree.WalkOptions{}) })
}

func (g *fakeGuest) ReadTree(ctx context.Context, _, dir string, digests bool, list io.Reader, use func(io.Reader) error) error {
	names, _ := io.ReadAll(list)
	call := "read"
	if digests {
		call, g.read = "hash", g.read+bytes.Count(names, []byte{0})
	}
	return g.respond(call, use, func(w io.Writer) error { return filetree.Send(ctx, w, g.root+dir, bytes.NewReader(names), digests) })
}

func (g *fakeGuest) WriteTree(_ context.Context, _, dir, _ string, changes io.Reader, use func(io.Reader) error) error {
	var all bytes.Buffer
	if dir != wire.SyncDir {
		defer func() { g.moved += all.Len() }()
	}
	return g.respond("write", use, func(w io.Writer) error { return filetree.Receive(w, g.root+dir, io.TeeReader(changes, &all), nil) })
}

func (g *fakeGuest) ReadFile(_ context.Context, _, name string, w io.Writer) error {
	data, err := os.ReadFile(g.root + name)
	if err != nil {
		return &api.Error{Code: api.CodeNotFound}
	}
	_, err = w.Write(data)
	return err
}

func (*fakeGuest) CopyLimit() int64 { return 1 << 20 }

// A pair has a project in the directory "here", which has been synced to "app".
type pair struct {
	*testing.T
	*fakeGuest
}

var app = client.Location{VM: "vm", Path: "/app"}

func newPair(t *testing.T) pair {
	t.Parallel()
	p := pair{t, &fakeGuest{root: t.TempDir()}}
	p.sh(`mkdir -p here/src here/doc here/.git/hooks here/build; cd here; printf '.env\nbuild/\n*.o\n' >.gitignore
		for f in .env a b c src/main src/util doc/page .git/config build/out; do echo $f >$f; done; ln -s a link`)
	p.in(Options{})
	return p
}

func (p pair) sh(script string) string {
	p.Helper()
	cmd := exec.CommandContext(p.Context(), "sh", "-ec", script)
	cmd.Dir = p.root
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// state lists every name, mode and content but those in the guest's directory.
func (p pair) state() string {
	return p.sh(`find . -path ./app -prune -o -printf '%p %M %l\n' -type f -exec cat {} + | sort`)
}

func (p pair) changes(r Result, err error) string {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
	return strings.NewReplacer("{", "", "} ", ", ", "}", "", "[", "", "]", "").Replace(fmt.Sprint(r.Changes))
}

func (p pair) in(o Options) string {
	p.Helper()
	return p.changes(In(p.Context(), p.fakeGuest, p.root+"/here", app, o))
}

func (p pair) tryOut(o Options) (Result, error) {
	return Out(p.Context(), p.fakeGuest, app, p.root+"/here", o)
}

func (p pair) out(o Options) string {
	p.Helper()
	return p.changes(p.tryOut(o))
}

func (p pair) equal(got, want string) {
	p.Helper()
	if got != want {
		p.Errorf("got  %q\nwant %q", got, want)
	}
}

// refused wants a sync outwards to fail with a text, and to have changed nothing.
func (p pair) refused(o Options, text string) {
	p.Helper()
	before := p.state()
	if _, err := p.tryOut(o); err == nil || !strings.Contains(err.Error(), text) {
		p.Errorf("got %v, want an error with %q", err, text)
	}
	p.equal(p.state(), before)
}

func TestInMakesTheGuestEqualButForWhatIsIgnored(t *testing.T) {
	p := newPair(t)
	p.equal(p.sh("cd app; find . ! -type d | sort"), "./.git/config ./.gitignore ./a ./b ./c ./doc/page ./link ./src/main ./src/util")
	p.equal(p.in(Options{}), "")
	p.sh(`cd here; echo A >a; chmod +x b; rm -r c doc link; mkdir c empty; echo new >c/new; ln -s b link; echo secret >skip
		cd ../app; echo X >.gitignore; mkdir build; touch build/own doc/page.o extra; echo src/utiX >src/util`)
	const want = "M .gitignore, M a, M b, D c, A c/new, D doc/page, A empty/, D extra, M link, M src/util"
	p.equal(p.in(Options{Exclude: []string{"skip"}, DryRun: true}), want)
	p.equal(p.in(Options{Exclude: []string{"skip"}}), want)
	p.equal(p.sh("diff -rq --no-dereference here app | sort; test -x app/b"),
		"Only in app/build: own Only in app: doc Only in here/build: out Only in here: .env Only in here: skip")
}

func TestADryRunNeedsItsVM(t *testing.T) {
	p := newPair(t)
	if result, err := In(t.Context(), p.fakeGuest, p.root+"/here", client.Location{VM: "typo", Path: "/new"}, Options{DryRun: true}); !api.HasCode(err, api.CodeNotFound) {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestOutLeavesARepositoryThatIsNotCalledGit(t *testing.T) {
	p := newPair(t)
	p.sh("cd here; rm -r .git; git init -q --separate-git-dir doc/repo; mkdir -p ../app/doc/repo/hooks; echo x >../app/doc/repo/hooks/pre-commit; echo A >../app/a")
	p.equal(p.out(Options{Overwrite: true}), "M a")
}

func TestOnlyWhatDiffersIsSentOrRead(t *testing.T) {
	p := newPair(t)
	p.sh("cd here; for i in $(seq 100); do seq 1000 >f$i; done")
	p.in(Options{})
	p.sh("cd here; sed -i s/1/2/ f7; touch f8")
	p.moved, p.read = 0, 0
	p.equal(p.in(Options{}), "M f7")
	if p.moved > 5000 || p.read > 0 {
		t.Errorf("%d bytes were sent, and the guest read %d files", p.moved, p.read)
	}
}

func TestOutTakesTheGuestsChangesAndKeepsTheHosts(t *testing.T) {
	p := newPair(t)
	p.sh(`cd app; echo A >a; touch -d 2001-01-01 a; rm -r doc link; ln -s b link; printf x >"$(printf 'odd\n\033')"; chmod 6755 src/main; mkfifo pipe
		: >.gitignore; echo theirs >.env; mkdir build .GIT src/.git; touch build/theirs x.o .git/hooks/pre-commit .GIT/x src/.git/config; rm .git/config
		cd ../here; echo mine >b; rm c; touch doc/mine src/new.o`)
	start := time.Now().Add(-time.Second)
	result, err := p.tryOut(Options{})
	p.equal(p.changes(result, err), `M .gitignore, M a, D doc/page, M link, A "odd\n\033", M src/main`)
	p.equal(fmt.Sprint(result.Kept), "[b c doc/mine]")
	p.equal(p.sh("cd here; cat .env a b; stat -c %a src/main; find . -name 'odd*' -o ! -type d -print | sort"),
		".env A mine 755 ./.env ./.git/config ./.gitignore ./a ./b ./build/out ./doc/mine ./link ./src/main ./src/new.o ./src/util")
	if info, _ := os.Stat(p.root + "/here/a"); info.ModTime().Before(start) {
		t.Error("a replaced file is older than what was built from it")
	}
	// The guest's rules are now the host's, and still it gets at no file that was ignored.
	p.refused(Options{}, "\n  .env\n")
	p.sh("cd app; rm -r .env build x.o; echo again >a")
	p.equal(p.out(Options{}), "M a")
}

func TestOutStopsAtAFileThatHasChangedOnTheHost(t *testing.T) {
	for name, c := range map[string]struct{ here, there, path string }{
		"both changed":              {"echo 1 >a", "echo 2 >a", "a"},
		"with its size and time":    {"cp -p a ../t; echo 1 >a; touch -r ../t a", "echo 2 >a", "a"},
		"deleted there":             {"echo 1 >a", "rm a", "a"},
		"deleted here":              {"rm a", "echo 2 >a", "a"},
		"both added":                {"echo 1 >n", "echo 2 >n", "n"},
		"its directory is gone":     {"rm -r src", "echo 2 >src/n", "src/n"},
		"its directory is a link":   {"rm -r src; ln -s .git src", "echo 2 >src/n", "src/n"},
		"an ignored file is inside": {"touch doc/x.o", "rm -r doc; touch doc", "doc"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.sh("cd here; " + c.here + "; cd ../app; echo other >b; " + c.there)
			if p.refused(Options{}, "\n  "+c.path+"\n"); c.path != "doc" {
				p.out(Options{Overwrite: true})
				p.equal(p.sh("diff -r --no-dereference here app || true"), "Only in here: .env Only in here: build")
			}
		})
	}
}

func TestOutToAnotherDirectory(t *testing.T) {
	p := newPair(t)
	p.changes(Out(t.Context(), p.fakeGuest, app, p.root+"/new/er", Options{}))
	p.equal(p.sh("diff -r app new/er || true"), "Only in app: .git")

	p.sh("mkdir other; echo mine >other/a; echo mine >other/own")
	if _, err := Out(t.Context(), p.fakeGuest, app, p.root+"/other", Options{}); err == nil || !strings.Contains(err.Error(), "never synced") {
		t.Errorf("got %v", err)
	}
	if _, err := Out(t.Context(), p.fakeGuest, app, p.root+"/here/.git/hooks", Options{}); err == nil {
		t.Error("a sync wrote into .git")
	}

	// A part of the project shares the record of the whole.
	p.sh("echo 1 >app/src/main; rm app/src/util; echo 1 >app/a")
	p.equal(p.changes(Out(t.Context(), p.fakeGuest, client.Location{VM: "vm", Path: "/app/src/."}, p.root+"/here/src", Options{})), "M main, D util")
	p.sh("echo 2 >app/src/main")
	p.equal(p.out(Options{}), "M a, M src/main")

	p.sh("rm -r here")
	p.out(Options{})
	p.equal(p.sh("diff -r app here || true"), "Only in app: .git")
}

func TestDeletingMostOfTheTargetNeedsConsent(t *testing.T) {
	p := newPair(t)
	p.sh("cd app; rm -r a b c src")
	p.refused(Options{}, "would delete 5 of its target's 8 files")
	p.refused(Options{Confirm: func(deleted, total int) error { return fmt.Errorf("no to %d/%d", deleted, total) }}, "no to 5/8")
	p.equal(p.out(Options{Confirm: func(int, int) error { return nil }}), "D a, D b, D c, D src/main, D src/util")

	p.sh("cd app; touch 1 2 3 4; cd .git; touch $(seq 20); cd ../../here/.git; touch $(seq 20)")
	if _, err := In(t.Context(), p.fakeGuest, p.root+"/here", app, Options{}); err == nil {
		t.Error("most of the guest's files were deleted")
	}
	p.sh("rm here/link")
	p.equal(p.in(Options{Merge: true}), "D link")
}

func TestASyncThatIsCutOffLeavesEachFileOldOrNew(t *testing.T) {
	p := newPair(t)
	p.sh("cd app; seq 500 >a; seq 600 >b")
	for cut := 0; ; cut += 397 {
		p.alter = func(call string, stream []byte) io.Reader {
			if call == "read" && cut < len(stream) {
				return io.MultiReader(bytes.NewReader(stream[:cut]), iotest.ErrReader(io.ErrClosedPipe))
			}
			return bytes.NewReader(stream)
		}
		_, err := p.tryOut(Options{})
		p.equal(p.sh(`for f in a b; do cmp -s app/$f here/$f || [ "$(cat here/$f)" = $f ]; done; find here -name '.ramify*'`), "")
		if err == nil {
			break
		} else if !errors.Is(err, io.ErrClosedPipe) {
			t.Fatal(err)
		}
	}
	p.sh("cmp app/a here/a; cmp app/b here/b")
}

func TestAnEditDuringTheSyncIsKept(t *testing.T) {
	p := newPair(t)
	p.sh("echo theirs >app/a")
	p.alter = func(call string, stream []byte) io.Reader {
		if call == "read" {
			p.sh("echo mine >here/a")
		}
		return bytes.NewReader(stream)
	}
	if _, err := p.tryOut(Options{}); err == nil {
		t.Error("the sync did not fail")
	}
	p.equal(p.sh("cat here/a"), "mine")
}

func TestAHostileGuestWritesNothingOutside(t *testing.T) {
	p := newPair(t)
	p.sh("mkdir outside; ln -s ../outside app/out; ln -s .git app/git")
	p.out(Options{})
	p.sh("echo new >app/new")
	const file = "100644 0 0 1 0 0 "
	for _, c := range []struct{ call, stream, problem string }{
		{"list", file + "../outside/x\x00\x00", "does not lie below"},
		{"list", "120777 0 0 10 0 0 out\x00../outside" + file + "out/x\x00\x00", "out of place"},
		{"read", file + "out/x\x00x\x00", "in place of new"},
		{"read", file + ".git/hooks/x\x00x\x00", "in place of new"},
		{"read", "20644 0 0 259 0 0 new\x00\x00", "changed"},
		{"read", "100644 0 0 99999999999 0 0 new\x00", "over its limit"},
		{"read", file + "new\x00", "unexpected EOF"},
	} {
		p.alter = func(call string, stream []byte) io.Reader {
			if call == c.call {
				return strings.NewReader(c.stream)
			}
			return bytes.NewReader(stream)
		}
		p.refused(Options{}, c.problem)
	}
	p.alter = nil
	p.sh("cd app; rm out git; mkdir -p out git/hooks; touch out/x git/hooks/x")
	p.out(Options{})
	p.equal(p.sh("find outside here/.git/hooks here/out -type f"), "here/out/x")
}

func TestAForgedRecordOverwritesNothing(t *testing.T) {
	p := newPair(t)
	p.sh("echo mine >here/a; touch -d 2001-01-01 here/a; echo theirs >app/a")
	// Even the right stamp does not help a guest that does not know the contents.
	var listing bytes.Buffer
	if err := filetree.List(t.Context(), &listing, filepath.Join(p.root, "here"), filetree.WalkOptions{}); err != nil {
		t.Fatal(err)
	}
	var e filetree.Entry
	for in := filetree.NewReader(&listing); e.Path != "a"; {
		e, _ = in.Next()
	}
	guess := sha256.Sum256([]byte("a guess"))
	records, _ := filepath.Glob(p.root + wire.SyncDir + "/*")
	for forged, problem := range map[string]string{
		string(synced{"a", version{e.Mode, digest(guess[:])}, e.Stamp, 0}.append([]byte(recordHeader), "")): "both in the VM and",
		recordHeader + "a\x00short": "never synced",
	} {
		if err := os.WriteFile(records[0], []byte(forged), 0o600); err != nil {
			t.Fatal(err)
		}
		p.refused(Options{}, problem)
	}
}

// An endless reader yields what next returns, for ever.
type endless struct {
	next func() string
	rest string
}

func (e *endless) Read(p []byte) (int, error) {
	if e.rest == "" {
		e.rest = e.next()
	}
	n := copy(p, e.rest)
	e.rest = e.rest[n:]
	return n, nil
}

func TestWhatASyncTakesFromAGuestIsBounded(t *testing.T) {
	capped.Guard(t)
	p := pair{t, &fakeGuest{root: t.TempDir()}}
	p.sh("mkdir here app")
	i, target := 1<<30, strings.Repeat("x", 4000)
	p.alter = func(string, []byte) io.Reader {
		return &endless{next: func() string { i++; return fmt.Sprintf("120777 0 0 4000 0 0 %d\x00%s", i, target) }}
	}
	p.refused(Options{}, "too many for one sync")
	if _, err := io.Copy(newRecordBuffer(), &endless{next: func() string { return target }}); !strings.Contains(err.Error(), "128 MiB") {
		t.Errorf("an endless record got %v", err)
	}
}
