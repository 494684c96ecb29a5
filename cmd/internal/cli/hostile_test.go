package cli_test

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const hostileText = "MARK\x1b]52;c;AA\a\u009b2J\r\x7f\x00\u202e\u2066\u061c"

// responses has, for each command that shows what a daemon says, the type of its response. That is nil
// if it shows only an error, and a string if it shows a stream.
var responses = map[string]any{
	"boot": []api.Sandbox{}, "resume t --timings": []api.Sandbox{}, "ls": []api.Sandbox{}, "ls --all": []api.HistoryEntry{},
	"branch a --timings": api.Branch{}, "suspend a": api.Branch{}, "rollback a t": api.Rollback{}, "rm a": nil,
	"migrate a --keep": api.Sandbox{}, "stop a": api.Sandbox{}, "start a": api.Sandbox{}, "restart a": api.Sandbox{},
	"logs a": "", "logs -f a": "", "eval a 1": api.Evaluation{}, "cp a:/f nowhere/f": nil, "dirty a": nil,
	"exec a x": nil, "run -- x": nil, "exec -d a x": api.Job{}, "job ls a": []api.Job{}, "job kill a 1": nil, "job logs a 1": nil,
	"snapshot create a t": api.Branch{}, "snapshot ls": []api.Snapshot{}, "snapshot ls --tree": []api.Snapshot{}, "snapshot rm t": nil,
	"snapshot info t": api.SnapshotDetail{}, "snapshot verify": api.Verification{}, "snapshot diff t u": nil, "snapshot compact t": api.Snapshot{},
	"image ls": []api.Image{}, "image import - x": api.Image{}, "image rm x": nil,
	"pool create p --warm 1": api.Pool{}, "pool ls": []api.Pool{}, "pool rm p": nil,
	"stats": []api.Stats{}, "df": api.DiskUsage{}, "prune": api.Removal{}, "rm --all": api.Removal{}, "update a -p 1": api.Sandbox{}, "rename a b": nil,
	"inspect a": api.Sandbox{}, "port a": nil, "ls -q": []api.Sandbox{}, "exec -l a=b x": []api.Sandbox{},
	"diff a": []api.FileChange{}, "diff a b --path /x": nil, "cp --sync a:/f nowhere/f": nil,
	"secret ls": []api.StoredSecret{}, "secret set k": nil, "secret rm k": nil,
	"status": api.Status{}, "shutdown": api.Shutdown{},
}

// filled is a value with hostileText in each of its strings, and one element in each list.
func filled(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	switch t.Kind() {
	case reflect.String:
		v.SetString(hostileText)
	case reflect.Pointer:
		v.Set(filled(t.Elem()).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, filled(t.Elem())))
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(filled(t.Key()), filled(t.Elem()))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				value.Set(filled(field.Type))
			}
		}
	}
	return v
}

func hostileResponse(like any) string {
	if _, ok := like.(string); ok {
		return hostileText
	}
	text, _ := json.Marshal(filled(reflect.TypeOf(like)).Interface()) // the API's types always encode
	return string(text)
}

// A reply is what a daemon gives to every request.
type reply struct {
	status int
	body   string
}

// A scriptedDaemon is a daemon that says what it is told to, and is reached by its URL so that no other is ever started.
type scriptedDaemon struct{ reply atomic.Pointer[reply] }

func newScriptedDaemon(t testing.TB) *scriptedDaemon {
	p := &scriptedDaemon{}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"RAMIFY_URL": server.URL, "RAMIFY_TOKEN_FILE": "", "RAMIFY_TLS_CA": ""} {
		t.Setenv(name, value)
	}
	return p
}

func (p *scriptedDaemon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := p.reply.Load()
	if r.Header.Get("Upgrade") != "" && reply.status == http.StatusOK {
		// A failure here shows in what the command prints.
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_, _, _ = conn.Read(r.Context())
			_ = conn.Write(r.Context(), websocket.MessageText, []byte(reply.body))
			_ = conn.CloseNow()
		}
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	if strings.HasPrefix(reply.body, `{"progress"`) {
		w.Header().Set("Content-Type", api.EventStream)
	}
	w.WriteHeader(reply.status)
	fmt.Fprint(w, reply.body)
}

// shown returns all that a command prints, and fails if that has a control code.
func (p *scriptedDaemon) shown(t *testing.T, line string, r reply) string {
	t.Helper()
	p.reply.Store(&r)
	_, stdout, stderr := ramify(t, line)
	if !strings.Contains(line, "--json") && strings.HasPrefix(line, "job logs") {
		stdout = "" // it is the guest's own stream
	}
	text := stdout + stderr
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool {
		return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
	}) {
		t.Errorf("%s printed %q", line, text)
	}
	return text
}

func TestAGuestsTextCarriesNoControlCodes(t *testing.T) {
	p, apiError := newScriptedDaemon(t), hostileResponse(api.Error{})
	for line, like := range responses {
		replies := []reply{{http.StatusBadRequest, apiError}}
		if like != nil {
			replies = append(replies, reply{http.StatusOK, hostileResponse(like)})
		}
		for _, r := range replies {
			for _, line := range []string{line, "--json " + line} {
				if text := p.shown(t, line, r); !strings.Contains(text, "MARK") {
					t.Errorf("%s printed only %q", line, text)
				}
			}
		}
	}
	for line, body := range map[string]string{
		"exec a x": apiError, "boot": `{"progress":` + hostileResponse(api.Progress{}) + "}", "--json job logs a 1": hostileText,
	} {
		if text := p.shown(t, line, reply{http.StatusOK, body}); !strings.Contains(text, "MARK") {
			t.Errorf("%s printed only %q", line, text)
		}
	}
}

func TestEveryCommandIsTriedWithControlCodes(t *testing.T) {
	// These show nothing of a guest's, or only errors, which all commands print in one place.
	others := []string{
		"bench", "completion", "help", "doctor", "selftest", "version", "guest-files", "serve", "mcp",
		"image pull", "snapshot export", "snapshot import", "snapshot push", "snapshot pull",
	}
	tried := slices.AppendSeq(others, maps.Keys(responses))
	for _, cmd := range leaves(root()) {
		path := strings.TrimPrefix(cmd.CommandPath(), "ramify ") + " "
		if !slices.ContainsFunc(tried, func(line string) bool { return strings.HasPrefix(line+" ", path) || strings.HasPrefix(path, line+" ") }) {
			t.Errorf("add %s to responses", cmd.CommandPath())
		}
	}
}

func FuzzReplies(f *testing.F) {
	p, lines := newScriptedDaemon(f), slices.Sorted(maps.Keys(responses))
	for i, line := range lines {
		if like := responses[line]; like != nil {
			f.Add(uint8(i), false, false, hostileResponse(like))
		} else {
			f.Add(uint8(i), true, false, `{"progress":{"text":"a","done":1,"total":2}} {"status":409,"body":{"error":"b"}}`)
		}
	}
	f.Fuzz(func(t *testing.T, command uint8, asJSON, refused bool, body string) {
		line, status := lines[int(command)%len(lines)], http.StatusOK
		if asJSON {
			line = "--json " + line
		}
		if refused {
			status = http.StatusConflict
		}
		p.shown(t, line, reply{status, body})
	})
}

func TestAJobsOutputAsOneObjectHasAtMost16MiB(t *testing.T) {
	capped.Guard(t)
	p := newScriptedDaemon(t)
	for extra, want := range []string{`{"output":"xxx`, "ramify: the output is over the limit of 16 MiB"} {
		p.reply.Store(&reply{http.StatusOK, strings.Repeat("x", api.MaxCollectedOutput+extra)})
		if _, stdout, stderr := ramify(t, "job logs --json a 1"); !strings.HasPrefix(stdout+stderr, want) {
			t.Errorf("got %.100q, %q", stdout, stderr)
		}
	}
}

func TestAResultIsNotSetInColumns(t *testing.T) {
	result := strings.Repeat("w", 1000) + strings.Repeat("\t\n", 1000)
	body, _ := json.Marshal(api.Evaluation{Result: &result}) // it always encodes
	if got := newScriptedDaemon(t).shown(t, "eval a 1", reply{http.StatusOK, string(body)}); got != result+"\n" {
		t.Errorf("%d bytes became %d", len(result), len(got))
	}
}

func TestCpTakesALimit(t *testing.T) {
	var archive strings.Builder
	if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "f"}); err != nil {
		t.Fatal(err)
	}
	p := newScriptedDaemon(t)
	t.Chdir(t.TempDir())
	apiError := p.shown(t, "cp --max-size 4095b a:/f .", reply{http.StatusOK, archive.String()})
	if _, err := os.Stat("f"); err == nil || !strings.Contains(apiError, "--max-size") {
		t.Errorf("got %q, and %v", apiError, err)
	}
	said := p.shown(t, "cp --max-size 4k a:/f .", reply{http.StatusOK, archive.String()})
	if _, err := os.Stat("f"); err != nil || said != "" {
		t.Errorf("got %q, and %v", said, err)
	}
}
