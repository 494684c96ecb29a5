package wire

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	// MaxJobs is how many jobs a guest remembers. The oldest finished one is evicted by a new one.
	MaxJobs = 64
	// MaxJobOutput is how many of its latest bytes of output a job keeps.
	MaxJobOutput = 1 << 20
)

// Jobs is the part of a [Handler] that runs commands in the background. [Client] has the same
// methods, and describes them.
type Jobs interface {
	StartJob(ctx context.Context, cmd Command) (Job, error)
	Jobs(ctx context.Context) ([]Job, error)
	JobOutput(ctx context.Context, id string, w io.Writer, follow bool) (Job, error)
	KillJob(ctx context.Context, id string) (Job, error)
}

// A Job is a background command. It lives in the guest, and so is branched with it.
type Job struct {
	ID      string
	Args    []string // cut short if they are very long
	Started time.Time
	Done    bool
	Result  Result // once Done
}

func jobFields(c *codec, j *Job) {
	label(c, &j.ID)
	list(c, &j.Args, text)
	instant(c, &j.Started)
	flag(c, &j.Done)
	j.Result.firstFields(c)
}

func (j *Job) fields(c *codec) {
	jobFields(c, j)
	j.Result.laterFields(c)
}

type jobRequest struct {
	id     string
	follow bool
}

func (r *jobRequest) fields(c *codec) {
	text(c, &r.id)
	flag(c, &r.follow)
}

// StartJob starts a command, which must have no streams, terminal or signals, and returns at once.
// A program that cannot be started makes a job that is done.
func (c Client) StartJob(ctx context.Context, cmd Command) (Job, error) {
	return c.startJob(ctx, kindStartJob, cmd)
}

func (c Client) startJob(ctx context.Context, k kind, cmd Command) (Job, error) {
	if cmd.Stdin != nil || cmd.Stdout != nil || cmd.Stderr != nil || cmd.Terminal != nil || cmd.Signals != nil {
		return Job{}, fmt.Errorf("%w: a background command takes no streams, terminal or signals", ErrInvalid)
	}
	if err := cmd.check(); err != nil {
		return Job{}, err
	}
	return c.jobCall(ctx, call{kind: k, request: cmd.fields})
}

// Jobs lists the guest's jobs, oldest first.
func (c Client) Jobs(ctx context.Context) ([]Job, error) {
	var jobs []Job
	if err := c.do(ctx, call{kind: kindJobs, response: jobList(&jobs)}); err != nil {
		return nil, err
	}
	return jobs, nil
}

// JobOutput writes what a job has printed, on stdout and stderr alike, and with follow goes on
// until the job is done. A line in brackets stands for any output that is no longer kept.
// For an unknown id the error matches fs.ErrNotExist.
func (c Client) JobOutput(ctx context.Context, id string, w io.Writer, follow bool) (Job, error) {
	request := jobRequest{id: id, follow: follow}
	return c.jobCall(ctx, call{kind: kindJobOutput, request: request.fields, stdout: w})
}

// KillJob kills a running job and all that it started, and returns once it is done.
func (c Client) KillJob(ctx context.Context, id string) (Job, error) {
	request := jobRequest{id: id}
	return c.jobCall(ctx, call{kind: kindKillJob, request: request.fields})
}

func (c Client) jobCall(ctx context.Context, cl call) (Job, error) {
	var job Job
	cl.response = job.fields
	var err error
	if cl.kind == kindStartEntrypoint || cl.kind == kindEntrypointOutput {
		err = c.doIfCapable(ctx, CanEntrypoint, cl)
	} else {
		err = c.do(ctx, cl)
	}
	if err != nil {
		return Job{}, err
	}
	return job, nil
}

func jobList(jobs *[]Job) message {
	return func(c *codec) {
		if list(c, jobs, jobFields); len(*jobs) > MaxJobs {
			c.fail()
		}
		// An element of a list cannot grow, so later fields follow the list.
		for i := range *jobs {
			(*jobs)[i].Result.laterFields(c)
		}
	}
}

func (s *session) job(ctx context.Context, h Handler, payload []byte) (message, error) {
	var job Job
	response := job.fields
	switch s.kind {
	case kindJobs:
		all, err := h.Jobs(ctx)
		return jobList(&all), err
	case kindStartJob, kindStartEntrypoint:
		start := h.StartJob
		if s.kind == kindStartEntrypoint {
			start = h.StartEntrypoint
		}
		var cmd Command
		err := decode(payload, cmd.fields)
		if err == nil {
			err = cmd.check()
		}
		if err == nil {
			job, err = start(ctx, cmd)
		}
		return response, err
	}
	var r jobRequest
	err := decode(payload, r.fields)
	switch {
	case err != nil:
	case s.kind == kindKillJob:
		job, err = h.KillJob(s.listen(ctx), r.id)
	default:
		job, err = h.JobOutput(s.listen(ctx), r.id, s.stdout(), r.follow)
	}
	return response, err
}
