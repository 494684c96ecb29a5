// Package subprocess is how one of ramify's programs gives work to another that
// it starts. The request is JSON in an environment variable. Progress, results
// and an error come back as lines of JSON on standard output.
package subprocess

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
)

const variable = "RAMIFY_SUBPROCESS_REQUEST"

// Env returns the KEY=VALUE pair that gives a new process its request.
func Env(request any) (string, error) {
	text, err := json.Marshal(request)
	return variable + "=" + string(text), err
}

// HasRequest reports whether this process was given a request that it has not yet taken.
func HasRequest() bool { return os.Getenv(variable) != "" }

// TakeRequest decodes the request, and keeps this process's children from inheriting it.
func TakeRequest(request any) error {
	return errors.Join(json.Unmarshal([]byte(os.Getenv(variable)), request), os.Unsetenv(variable))
}

type message[Result any] struct {
	Task        string
	Done, Total int
	Result      *Result
	Error       string
}

// A Reporter sends messages to the process that made the request.
type Reporter[Result any] struct{ To io.Writer }

// Progress reports a task's steps. With a total of zero, task is a plain notice.
func (r Reporter[Result]) Progress(task string, done, total int) {
	_ = r.send(message[Result]{Task: task, Done: done, Total: total}) // the work goes on without a reader
}

// Result reports one result.
func (r Reporter[Result]) Result(result Result) error {
	return r.send(message[Result]{Result: &result})
}

// Fail reports an error, which is the last message.
func (r Reporter[Result]) Fail(err error) error { return r.send(message[Result]{Error: err.Error()}) }

func (r Reporter[Result]) send(m message[Result]) error { return json.NewEncoder(r.To).Encode(m) }

// Read passes on a [Reporter]'s messages until result returns false. It returns
// the error that was reported or that r gave, or [io.EOF] if the messages end first.
// A line that is not a message becomes a notice.
func Read[Result any](r io.Reader, progress func(task string, done, total int), result func(Result) (more bool)) error {
	lines := bufio.NewScanner(r)
	for lines.Buffer(nil, math.MaxInt); lines.Scan(); {
		var m message[Result]
		switch {
		case json.Unmarshal(lines.Bytes(), &m) != nil:
			progress(lines.Text(), 0, 0)
		case m.Error != "":
			return errors.New(m.Error)
		case m.Result == nil:
			progress(m.Task, m.Done, m.Total)
		case !result(*m.Result):
			return nil
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}
