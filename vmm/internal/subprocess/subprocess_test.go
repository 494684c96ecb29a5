package subprocess

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestARequestIsTakenOnce(t *testing.T) {
	pair, err := Env("a=b")
	key, value, _ := strings.Cut(pair, "=")
	t.Setenv(key, value)
	var got string
	if err := errors.Join(err, TakeRequest(&got)); err != nil || got != "a=b" || HasRequest() {
		t.Errorf("got %q, %v; the request is still there: %v", got, err, HasRequest())
	}
}

func TestMessagesArriveInOrder(t *testing.T) {
	var pipe strings.Builder
	r := Reporter[int]{To: &pipe}
	r.Progress("task", 1, 2)
	pipe.WriteString("a stray line\n")
	if err := errors.Join(r.Result(0), r.Result(7), r.Fail(errors.New("it failed"))); err != nil {
		t.Fatal(err)
	}
	read := func(text string, last int) (got string) {
		err := Read(strings.NewReader(text), func(task string, done, total int) { got += fmt.Sprintf("%s %d/%d; ", task, done, total) },
			func(result int) bool {
				got += fmt.Sprint(result, "; ")
				return result != last
			})
		return got + fmt.Sprint(err)
	}
	for got, want := range map[string]string{
		read(pipe.String(), -1): "task 1/2; a stray line 0/0; 0; 7; it failed",
		read(pipe.String(), 0):  "task 1/2; a stray line 0/0; 0; <nil>",
		read("", 0):             io.EOF.Error(),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAFailedReadIsNoCleanEnd(t *testing.T) {
	if err := Read[int](iotest.ErrReader(io.ErrClosedPipe), nil, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
