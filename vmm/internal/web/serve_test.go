package web

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// A site is a server on loopback with a test's own routes.
type site struct {
	t       *testing.T
	address string
	// stop ends the server, and returns its log.
	stop func() string
}

func serve(t *testing.T, guard Guard, routes ...Route) site {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	cfg := Config{
		Routes: routes, Observe: func(string, int, time.Duration) {},
		Log: slog.New(WithRequestIDs(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := Serve(ctx, cfg, Listener{Listener: l, Guard: guard}); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-ended })
	return site{t, l.Addr().String(), func() string {
		cancel()
		<-ended
		return log.String()
	}}
}

// open sends the start of a request, or nothing.
func (s site) open(text string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.address)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, text); err != nil {
		s.t.Fatal(err)
	}
	return conn
}

func head(request string, headers ...string) string {
	return request + " HTTP/1.1\r\n" + strings.Join(append(headers, "Host: localhost"), "\r\n") + "\r\n\r\n"
}

// ask returns the status and the body of the answer to text.
func (s site) ask(text string) (string, error) {
	s.t.Helper()
	conn := s.open(text)
	defer conn.Close()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func (s site) want(text, prefix string) {
	s.t.Helper()
	if got, err := s.ask(text); err != nil || !strings.HasPrefix(got, prefix) {
		s.t.Errorf("%.80q: got %.200s, %v; want %.200s", text, got, err, prefix)
	}
}

func says(text, value string) Handler {
	return func(w *Reply, r *http.Request) error { return w.OK(text+r.PathValue(value), nil) }
}

func TestTheClosestRouteAnswers(t *testing.T) {
	s := serve(t, Guard{},
		On("GET /a/{id}/pty", says("pty ", "id")), On("GET /a/named/{name}", says("name ", "name")),
		On("POST /a/{id}/exec", says("exec ", "id")), On("ANY /b/{rest...}", says("rest ", "rest")))
	for request, want := range map[string]string{
		"GET /a/named/pty":    `200 "name pty"`,
		"POST /a/named/exec":  `200 "exec named"`,
		"GET //a/x%2Fy/pty//": `200 "pty x/y"`,
		"PUT /b":              `200 "rest "`,
		"GET /b/c/d":          `200 "rest c/d"`,
		"GET /a/x/exec":       `405 {"error":"this route takes only POST"}`,
		"GET /a//pty":         `404`,
		"GET /a/x/pty/more":   `404`,
		"GET /":               `404`,
		"OPTIONS *":           `404`,
	} {
		s.want(head(request), want)
	}
}

func TestATokenIsNeededAndNeverLogged(t *testing.T) {
	const token = "sesame+0123456789"
	ok := says("", "")
	s := serve(t, Guard{TokenDigest: Digest(token)}, On("POST /plain", ok), On("GET /socket", ok, Socket), On("GET /open", ok, Public))
	s.want(head("POST /plain", "Authorization: bearer  "+token, "X-Request-Id: mine"), "200")
	s.want(head("POST /plain", "Authorization: Basic "+token), "401")
	s.want(head("POST /plain?token="+token), "401")
	s.want(head("POST /plain", "Content-Length: 10"), "401") // with the body yet to come
	s.want(head("GET /socket?token="+token), "200")
	s.want(head("GET /socket?token="+token[1:]), "401")
	s.want(head("GET /open"), "200")
	if log := s.stop(); strings.Contains(log, "0123456789") || !strings.Contains(log, "request_id=mine") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestRequestsPastALimitAreRefused(t *testing.T) {
	entered := make(chan struct{})
	hang := func(_ *Reply, r *http.Request) error {
		entered <- struct{}{}
		<-r.Context().Done()
		return r.Context().Err()
	}
	ok := says("", "")
	s := serve(t, Guard{}, On("GET /hang/{id}", hang), On("GET /hang", hang), On("GET /flow", hang, Stream),
		On("GET /ok/{id}", ok), On("GET /stream", ok, Stream), On("GET /vital/{id}", ok, Vital))
	fill := func(path string, n int) {
		for range n {
			s.open(head("GET " + path))
			<-entered
		}
	}
	fill("/hang/a", MaxPerSandbox)
	s.want(head("GET /ok/a"), `503 {"error":"this sandbox`)
	fill("/flow", MaxStreams)
	s.want(head("GET /stream"), `503 {"error":"512 streams`)
	fill("/hang/b", 1)
	fill("/hang", MaxRequests-MaxStreams-MaxPerSandbox-1)
	s.want(head("GET /ok/b"), `503 {"error":"the daemon has 1024`)
	s.want(head("GET /vital/a"), "200")
}

func TestARequestThatEndsGivesItsPlaceBack(t *testing.T) {
	counts := tally{perSandbox: map[string]int{}}
	for i := range 2 * MaxRequests {
		leave, err := counts.admit(Route{Traits: Stream}, "a")
		if err != nil {
			t.Fatalf("request %d: %v", i, err)
		}
		leave()
	}
	if len(counts.perSandbox) > 0 {
		t.Errorf("left %v", counts.perSandbox)
	}
}

func TestSilentCallersMakeWay(t *testing.T) {
	s := serve(t, Guard{}, On("GET /ok", says("", "")))
	oldest := s.open("")
	for range maxWaiting {
		s.open("GET /ok HT")
	}
	s.want(head("GET /ok"), "200")
	// Well before the headers would time out.
	if err := oldest.SetReadDeadline(time.Now().Add(patience / 2)); err != nil {
		t.Fatal(err)
	}
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection read %v", err)
	}
}

func TestALargeBodyIsRefusedUnread(t *testing.T) {
	s := serve(t, Guard{}, On("POST /json", Drained(says("", ""))))
	s.want(head("POST /json", "Content-Length: 1048577"), "413")
	s.want(head("POST /json", "Transfer-Encoding: chunked")+"100001\r\n"+strings.Repeat(" ", 0x100001)+"\r\n", "413")
}

func TestADownloadThatFailsDoesNotLookWhole(t *testing.T) {
	s := serve(t, Guard{}, On("GET /{text...}", func(w *Reply, r *http.Request) error {
		return w.Stream("text/plain", func(out io.Writer) error {
			if text := r.PathValue("text"); text != "" {
				_, _ = io.WriteString(out, text)
			}
			return Invalid("it broke")
		})
	}))
	s.want(head("GET /"), `400 {"error":"it broke"}`)
	if got, err := s.ask(head("GET /half")); got != "200 half" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %s, %v", got, err)
	}
}
