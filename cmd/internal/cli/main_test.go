package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/cmd/internal/tools"
)

func root() *cobra.Command { return cli.New(tools.All{}, nil, nil, nil).Root() }

// run carries out a command line as ramify-tools would.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := cli.New(tools.All{}, stdin, stdout, stderr)
	return a.Run(ctx, a.Root(), args)
}

// fakeDaemon responds to each request with the JSON under its method and path, and
// runs every command as one that prints its own request and exits with 3. It
// reports the bodies that it was sent.
func fakeDaemon(t *testing.T, responses map[string]string) (bodies <-chan string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, value := range map[string]string{"RAMIFY_HOME": ".", "RAMIFY_HOST": "", "RAMIFY_SNAPSHOT_ROOT": "", "RAMIFY_URL": ""} {
		t.Setenv(name, value)
	}
	l, err := net.Listen("unix", "ramify.sock")
	if err != nil {
		t.Fatal(err)
	}
	sent := make(chan string, 10)
	web := &httptest.Server{Listener: l, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/exec") {
			echoRequest(t, w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		sent <- string(body)
		response, ok := responses[r.Method+" "+r.URL.Path]
		if !ok {
			w.WriteHeader(http.StatusNotFound)
			response = `{"error":"no such thing"}`
		}
		fmt.Fprint(w, response)
	})}}
	web.Start()
	t.Cleanup(web.Close)
	return sent
}

func echoRequest(t *testing.T, w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		t.Error(err)
		return
	}
	defer func() { _ = conn.CloseNow() }()
	// A failure here shows in what the command prints.
	_, request, _ := conn.Read(r.Context())
	_ = conn.Write(r.Context(), websocket.MessageBinary, append([]byte{1}, request...))
	_ = conn.Write(r.Context(), websocket.MessageText, []byte(`{"exit_code":3}`))
}

func ramify(t *testing.T, line string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	code = run(t.Context(), strings.Fields(line), strings.NewReader(""), &out, &errs)
	return code, out.String(), errs.String()
}

// leaves returns the commands below cmd that have none below them.
func leaves(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if all = append(all, leaves(sub)...); !sub.HasSubCommands() {
			all = append(all, sub)
		}
	}
	return all
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, leaf := range leaves(root()) {
		for cmd := leaf; cmd != nil; cmd = cmd.Parent() {
			_, help, _ := ramify(t, strings.TrimPrefix(cmd.CommandPath(), "ramify")+" --help")
			if _, examples, _ := strings.Cut(help, "\nExamples:\n"); !strings.Contains(cmd.Example, cmd.CommandPath()) || !strings.HasPrefix(examples, cmd.Example) {
				t.Errorf("%s shows no example of itself", cmd.CommandPath())
			}
		}
	}
}

// An example's own words end at the first quote, redirection, pipe or "--".
var exampleLine = regexp.MustCompile(`(?m)\bramify ([^'"<>|)\n]*?)( --$| -- |['"<>|)]|$)`)

func TestExamplesNameRealCommandsAndFlags(t *testing.T) {
	for _, leaf := range leaves(root()) {
		for _, line := range exampleLine.FindAllStringSubmatch(leaf.Example+"\n"+leaf.Parent().Example, -1) {
			words := strings.Fields(line[1])
			if line[2] == "'" || line[2] == `"` {
				words = append(words, "quoted")
			}
			cmd, rest, err := root().Find(words)
			if err == nil {
				err = cmd.ParseFlags(rest)
			}
			if err != nil || cmd.HasSubCommands() {
				t.Errorf("%q: %v", line[0], err)
			}
		}
	}
}

func TestIDsAloneGoToStandardOutput(t *testing.T) {
	bodies := fakeDaemon(t, map[string]string{"POST /v1/sandboxes/a/branch": `{"source_name":"a","pause_us":900,"children":["1","2"],
		"sandboxes":[{"id":"1","name":"1","ready_us":2500},{"id":"2","name":"2"}]}`})
	code, stdout, stderr := ramify(t, "branch a -n 2 --tag t1")
	if code != 0 || stdout != "1\n2\n" || !strings.Contains(stderr, "paused for 900 µs") || !strings.Contains(stderr, "1 is ready (2.5 ms)") {
		t.Errorf("got %d, %q, %q", code, stdout, stderr)
	}
	if got, want := <-bodies, `{"n":2,"tag":"t1","mode":"live"}`; got != want {
		t.Errorf("sent %s, want %s", got, want)
	}

	_, stdout, stderr = ramify(t, "branch a --json")
	var result struct{ Children []string }
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || !slices.Equal(result.Children, []string{"1", "2"}) || stderr != "" {
		t.Errorf("got %q, %q, %v", stdout, stderr, err)
	}
}

func TestBootSendsOnlyWhatWasGiven(t *testing.T) {
	bodies := fakeDaemon(t, map[string]string{"POST /v1/sandboxes": `[{"id":"1"}]`})
	for line, want := range map[string]string{
		"boot":                             `{}`,
		"boot python --mem 1.5GB --cpus 0": `{"image":"python","memory_bytes":1610612736,"cpus":0}`,
		"boot -l a=b=c -e K=1,2 --ttl 2d --idle 1h30m": `{"labels":{"a":"b=c"},"env":["K=1,2"],"ttl_secs":172800,"idle_secs":5400}`,
	} {
		if code, _, stderr := ramify(t, line); code != 0 {
			t.Fatalf("%s: %s", line, stderr)
		}
		if got := <-bodies; got != want {
			t.Errorf("%s sent %s, want %s", line, got, want)
		}
	}
}

func TestFlagsAreOursUntilTheCommandBegins(t *testing.T) {
	fakeDaemon(t, map[string]string{"POST /v1/sandboxes": `[{"id":"1"}]`})
	t.Setenv("MINE", "a,b")
	for line, want := range map[string]string{
		"exec a -- ls -w":                        `{"args":["ls","-w"]}`,
		"exec a ls -w -- x":                      `{"args":["ls","-w","--","x"]}`,
		"exec -e K=V a -e MINE --timeout 2 -- x": `{"args":["x"],"env":["K=V","MINE=a,b"],"timeout_secs":2}`,
		"run python --mem 1G -w /src -- x":       `{"args":["x"],"dir":"/src","entrypoint":true,"remove":true}`,
		"run --workload idle -- verify":          `{"args":["verify"],"entrypoint":true,"remove":true}`,
	} {
		if code, stdout, stderr := ramify(t, line); code != 3 || stdout != want {
			t.Errorf("%s: got %d, %s, %q; want %s", line, code, stdout, stderr, want)
		}
	}
}

func TestBadCommandLinesGetOneMessage(t *testing.T) {
	fakeDaemon(t, nil)
	for line, want := range map[string]struct {
		code int
		says string
	}{
		"boot --mem 0":             {1, "--mem"},
		"boot --cpus two":          {1, "whole number"},
		"boot --name=":             {1, "empty"},
		"boot --kernel missing":    {1, "no such file"},
		"boot a b":                 {1, `unexpected argument "b"`},
		"branch":                   {1, "usage: ramify branch VM"},
		"branch a -n 0":            {1, "make nothing"},
		"snapshot lss":             {1, "unknown command"},
		"image import nope x":      {1, "no such file"},
		"boot --label x":           {1, "KEY=VALUE"},
		"boot -l a=1 -l a=2":       {1, "one value"},
		"boot --ttl soon":          {1, "not a time"},
		"ls -n 3":                  {1, "needs --all"},
		"cp a b":                   {1, "must be VM:PATH"},
		"cp --sync a:x b:y":        {1, "one directory on this machine"},
		"cp x/f y/f a:/":           {1, "overwrite the other"},
		"cp x a:~/x":               {1, "whole path"},
		"cp - x a:/":               {1, "one file"},
		"cp --chown u a:x y":       {1, "into a VM"},
		"cp --overwrite a:x y":     {1, "--sync out of"},
		"cp --exclude [a a:x y":    {1, "invalid pattern"},
		"cp ./no:pe a:/":           {1, "no such file"},
		"pool create p":            {1, "--warm"},
		"bench load -c 0":          {1, "concurrency must be from 1"},
		"bench load --csv --json":  {1, "not both"},
		"ls --url ftp://localhost": {1, "must be http"},
		"exec -dt a sh":            {125, "-d excludes"},
		"rm a":                     {1, "no such thing"},
		"exec a":                   {125, "command to run is missing"},
		"exec -- ls":               {125, "VM is missing"},
		"exec --timeout 0 a ls":    {125, "more than zero"},
		"exec -e UNSET a ls":       {125, "KEY=VALUE"},
		"run nope -- ls":           {125, "no such thing"},
	} {
		code, stdout, stderr := ramify(t, line)
		if code != want.code || stdout != "" || strings.Count(stderr, "ramify: ") != 1 || !strings.Contains(stderr, want.says) {
			t.Errorf("%s: got %d, %q, %q; want %+v", line, code, stdout, stderr, want)
		}
	}
}

func TestRmGoesOnAfterAFailure(t *testing.T) {
	fakeDaemon(t, map[string]string{"DELETE /v1/sandboxes/b": `{}`})
	if code, stdout, _ := ramify(t, "rm --json a b"); code != 1 || stdout != `{"removed":["b"]}`+"\n" {
		t.Errorf("got %d, %q", code, stdout)
	}
}

// blockingInput is an input that interrupts its reader, and then never yields.
type blockingInput struct {
	interrupt func()
	end       <-chan struct{}
}

func (s blockingInput) Read([]byte) (int, error) {
	s.interrupt()
	<-s.end
	return 0, io.EOF
}

func TestAnInterruptionDoesNotWaitForInput(t *testing.T) {
	fakeDaemon(t, nil)
	for _, line := range []string{"cp - a:/f", "eval a -", "image import - x", "boot --secret K@h=-"} {
		ctx, cancel := context.WithCancel(t.Context())
		if code := run(ctx, strings.Fields(line), blockingInput{cancel, t.Context().Done()}, io.Discard, io.Discard); code != 130 {
			t.Errorf("%s exited with %d", line, code)
		}
		cancel()
	}
}
