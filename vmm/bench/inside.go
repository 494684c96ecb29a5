package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/doctor"
	"github.com/ramify-vmm/ramify/vmm/emurun"
	"github.com/ramify-vmm/ramify/vmm/internal/subprocess"
)

// progressInterval spaces reports of progress, which cost the emulated CPU that is being measured.
const progressInterval = time.Second

// A spawnRequest is the suites for the emulated host, or for a network namespace.
type spawnRequest struct {
	Host, Dir string
	Suites    []suiteRequest
}

type suiteRequest struct {
	Suite    string
	Settings json.RawMessage
}

// A suiteResult is a report on its way back, with the plots that its own JSON leaves out.
type suiteResult struct {
	Report *Report
	Plots  []Plot
}

// Spawned reports whether [RunHosted] started this process. If so, main calls [ServeSpawned] and exits.
func Spawned() bool { return emurun.IsInit() || subprocess.HasRequest() }

// ServeSpawned plays the part that the process was started for.
func ServeSpawned(ctx context.Context) error {
	if emurun.IsInit() {
		return emurun.Init()
	}
	var request spawnRequest
	if err := subprocess.TakeRequest(&request); err != nil {
		return err
	}
	suites, err := request.suites()
	if err != nil {
		return err
	} else if request.Host == doctor.Emulated {
		request.Dir = os.TempDir()
	}
	out := subprocess.Reporter[suiteResult]{To: os.Stdout}
	var task string
	var told time.Time
	o := Options{Dir: request.Dir, Progress: func(now string, done, total int) {
		if now != task || time.Since(told) >= progressInterval {
			task, told = now, time.Now()
			out.Progress(task, done, total)
		}
	}}
	var lost error
	err = runHere(ctx, suites, request.Host, o, func(r *Report) { lost = errors.Join(lost, out.Result(suiteResult{r, r.Plots})) })
	if err = errors.Join(err, lost); err != nil {
		return out.Fail(err)
	}
	return nil
}

// suitesEnv returns the variable that [ServeSpawned] reads.
func suitesEnv(suites []Suite, host, dir string) (string, error) {
	requests := make([]suiteRequest, len(suites))
	for i, suite := range suites {
		var err error
		requests[i].Suite, _ = suite.describe()
		if requests[i].Settings, err = json.Marshal(suite); err != nil {
			return "", err
		}
	}
	return subprocess.Env(spawnRequest{host, dir, requests})
}

func (r spawnRequest) suites() (suites []Suite, _ error) {
	for _, o := range r.Suites {
		known := All()
		i := slices.IndexFunc(known, func(s Suite) bool { name, _ := s.describe(); return name == o.Suite })
		if i < 0 {
			return nil, fmt.Errorf("there is no suite %q", o.Suite)
		}
		reflect.ValueOf(known[i]).Elem().SetZero()
		if err := json.Unmarshal(o.Settings, known[i]); err != nil {
			return nil, err
		}
		suites = append(suites, known[i])
	}
	return suites, nil
}

// runEmulated runs the suites on a fresh emulated host.
func (t *hostRun) runEmulated(ctx context.Context, o Options, found func(*Report)) error {
	return spawn(ctx, t.suites, doctor.Emulated, o, found, func(ctx context.Context, self string, env []string, stdout, stderr io.Writer) error {
		daemon, err := program.Find(program.Daemon)
		if err != nil {
			return err
		}
		t.say("starting the emulated host")
		code, err := emurun.Run(ctx, emurun.Command{
			Path: self, Env: append(t.env, env...), Files: t.files, Tools: append(t.tools, daemon), Stdout: stdout, Stderr: stderr,
		})
		if err == nil && code != 0 {
			err = fmt.Errorf("the run on the emulated host ended with code %d", code)
		}
		return err
	})
}

// spawn has run start this same program for the suites, on that kind of host.
func spawn(ctx context.Context, suites []Suite, host string, o Options, found func(*Report),
	run func(ctx context.Context, self string, env []string, stdout, stderr io.Writer) error,
) error {
	if len(suites) == 0 {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	request, err := suitesEnv(suites, host, o.Dir)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	var callbacks sync.Mutex // between the two readers
	progress := func(task string, done, total int) {
		callbacks.Lock()
		defer callbacks.Unlock()
		o.progress(task, done, total)
	}
	read := func() io.WriteCloser {
		r, w := io.Pipe()
		readers.Go(func() error {
			defer r.Close()
			err := subprocess.Read(r, progress, func(result suiteResult) bool {
				callbacks.Lock()
				defer callbacks.Unlock()
				result.Report.Plots, result.Report.Host.Machine = result.Plots, doctor.ThisMachine().String()
				found(result.Report)
				return true
			})
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
		return w
	}
	stdout, stderr := read(), read()
	err = errors.Join(run(ctx, self, []string{request}, stdout, stderr), stdout.Close(), stderr.Close())
	failure := readers.Wait()
	return cmp.Or(ctx.Err(), errors.Join(failure, err))
}
