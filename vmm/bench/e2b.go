package bench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

const (
	ownDialect, e2bDialect = "/v1", "E2B"
	aCommand, aFork        = "a command", "a fork"
	smallFile              = 1 << 10
)

// E2B times the same work through E2B's API and through /v1, both on TCP. A zero setting is the host's default.
type E2B struct {
	// Amount is the size of the large file.
	Amount int64
	Rounds int
}

// Check implements [Suite].
func (e *E2B) Check() error { return (&IO{Amount: e.Amount, Rounds: e.Rounds}).Check() }

func (e *E2B) needsLinux() bool { return true }

func (e *E2B) describe() (name, about string) {
	return "e2b", fmt.Sprintf("%d rounds of one Linux VM through E2B's API and through /v1, with files of 1 KiB and %s", e.Rounds, size.Format(e.Amount))
}

func (e *E2B) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &e.Amount, 128*mib, 8*mib)
	fill(t, &e.Rounds, 15, 9)
	return t.includeLinux(ctx, "")
}

// An e2bClient sends the requests that E2B's SDK does.
type e2bClient struct {
	http     http.Client
	url, key string
	ID       string `json:"sandboxID"`
	Token    string `json:"envdAccessToken"`
}

// send gives the request to the sandbox, unless it is for the control plane.
func (c *e2bClient) send(ctx context.Context, toSandbox bool, method, path, mediaType string, body io.Reader, out io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return err
	}
	if req.Header.Set("Content-Type", mediaType); toSandbox {
		req.Header.Set("E2b-Sandbox-Id", c.ID)
		req.Header.Set("X-Access-Token", c.Token)
	} else {
		req.Header.Set("X-Api-Key", c.key)
	}
	response, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		said, _ := io.ReadAll(response.Body) // the status is the error
		return fmt.Errorf("%s %s: %s", method, path, said)
	}
	_, err = io.Copy(out, response.Body)
	return err
}

func (c *e2bClient) control(ctx context.Context, path, request string, response any) error {
	var body bytes.Buffer
	if err := c.send(ctx, false, http.MethodPost, path, "application/json", bytes.NewBufferString(request), &body); err != nil {
		return err
	}
	return json.Unmarshal(body.Bytes(), response)
}

func (c *e2bClient) runTrue(ctx context.Context) error {
	const request = `{"process":{"cmd":"/bin/true"},"stdin":false}`
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	var events bytes.Buffer
	err := c.send(ctx, true, http.MethodPost, "/process.Process/Start", "application/connect+json", bytes.NewReader(frame), &events)
	if err == nil && !bytes.Contains(events.Bytes(), []byte("exit status 0")) {
		err = fmt.Errorf("the command has failed: %q", &events)
	}
	return err
}

func (c *e2bClient) upload(ctx context.Context, path string, data []byte) error {
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	_, err := parts.CreateFormFile("file", path)
	start := form.Len()
	if err := cmp.Or(err, parts.Close()); err != nil {
		return err
	}
	body := io.MultiReader(bytes.NewReader(form.Bytes()[:start]), bytes.NewReader(data), bytes.NewReader(form.Bytes()[start:]))
	return c.send(ctx, true, http.MethodPost, "/files", parts.FormDataContentType(), body, io.Discard)
}

// connectBoth restarts the session's daemon with both listeners, and makes a sandbox.
func connectBoth(ctx context.Context, s *session) (*client.Client, *e2bClient, error) {
	theirs := &e2bClient{key: rand.Text()}
	tokenFile := filepath.Join(s.dir, "token")
	s.configure = func(c *settings.Config) { c.TokenFile, c.Listen, c.E2B = tokenFile, "127.0.0.1:0", "127.0.0.1:0" }
	if err := os.WriteFile(tokenFile, []byte(theirs.key), 0o600); err != nil {
		return nil, nil, err
	} else if err := s.restartDaemon(ctx); err != nil {
		return nil, nil, err
	}
	status, err := s.client.Status(ctx)
	if err != nil {
		return nil, nil, err
	}
	theirs.url = status.E2B
	own, err := client.NewRemote(client.Remote{URL: status.Listen, Token: theirs.key})
	s.progress("booting Linux", 0, 0)
	return own, theirs, cmp.Or(err, theirs.control(ctx, "/v2/sandboxes", `{"templateID":"busybox","timeout":86400}`, theirs))
}

func (e *E2B) measure(ctx context.Context, s *session, r *Report) error {
	own, theirs, err := connectBoth(ctx, s)
	if err != nil {
		return err
	}
	defer own.Close()
	defer theirs.http.CloseIdleConnections()
	vm := theirs.ID[:12]
	var series []string
	defer func() {
		for _, name := range series {
			r.checkTarget(name+", E2B / v1", r.median(name, at("api", e2bDialect))/r.median(name, at("api", ownDialect)), times, atMost, 1.2)
		}
	}()
	// pair returns the trials of a piece of work. after is not timed.
	pair := func(name string, viaOwn, viaTheirs, after func(context.Context) error) (trials []trial) {
		series = append(series, name)
		for dialect, do := range map[string]func(context.Context) error{ownDialect: viaOwn, e2bDialect: viaTheirs} {
			trials = append(trials, trial{name + ", " + dialect, func(ctx context.Context) error {
				err := r.time(name, at("api", dialect), func() error { return do(ctx) })
				if err == nil && after != nil {
					err = after(ctx)
				}
				return err
			}})
		}
		return trials
	}
	ownTrue := func(ctx context.Context) error {
		_, err := own.Output(ctx, vm, api.ExecRequest{Args: []string{"/bin/true"}})
		return err
	}
	if err := cmp.Or(ownTrue(ctx), theirs.runTrue(ctx)); err != nil {
		return err
	}
	if err := s.rounds(ctx, "running commands", 10*e.Rounds, pair(aCommand, ownTrue, theirs.runTrue, nil)...); err != nil {
		return err
	}
	if err := s.rounds(ctx, "forking", e.Rounds, pair(aFork, func(ctx context.Context) error {
		_, err := own.Branch(ctx, vm, api.BranchRequest{N: 1})
		return err
	}, func(ctx context.Context) error {
		return theirs.control(ctx, "/sandboxes/"+theirs.ID+"/fork", "{}", new([]any))
	}, func(ctx context.Context) error {
		all, err := own.Sandboxes(ctx)
		if err != nil || len(all) != 2 {
			return cmp.Or(err, errors.New("the fork has made no child"))
		}
		return cmp.Or(own.Remove(ctx, all[1].ID), s.rest(ctx))
	})...); err != nil {
		return err
	}
	for amount, rounds := range map[int64]int{smallFile: 10 * e.Rounds, e.Amount: e.Rounds} {
		const path = "/tmp/file"
		data := make([]byte, amount)
		_, _ = rand.Read(data) // it never fails
		var got bytes.Buffer
		write := func(ctx context.Context) error {
			return own.Upload(ctx, client.Location{VM: vm, Path: path}, "", bytes.NewReader(data))
		}
		if err := cmp.Or(write(ctx), s.rounds(ctx, "moving files", rounds, append(
			pair("an upload of "+size.Format(amount), write, func(ctx context.Context) error { return theirs.upload(ctx, path, data) }, nil),
			pair("a download of "+size.Format(amount), func(ctx context.Context) error { return own.ReadFile(ctx, vm, path, &got) },
				func(ctx context.Context) error {
					return theirs.send(ctx, true, http.MethodGet, "/files?path="+path, "", nil, &got)
				},
				func(context.Context) error {
					defer got.Reset()
					if !bytes.Equal(got.Bytes(), data) {
						return errors.New("the file has not come back as it was")
					}
					return nil
				})...)...)); err != nil {
			return err
		}
	}
	return nil
}
