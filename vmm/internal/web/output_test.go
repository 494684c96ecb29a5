package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func recorded(shared *semaphore.Weighted) (*Reply, *bytes.Buffer) {
	out := httptest.NewRecorder()
	return &Reply{out: out, buffers: shared}, out.Body
}

func TestOutputIsWholeUpToItsLimit(t *testing.T) {
	w, body := recorded(semaphore.NewWeighted(sharedBytes))
	output := w.NewOutput()
	stdout, stderr := output.Writers()
	text := strings.Repeat("\x00\"€𝄞", piece) // nine bytes, so pieces end inside every character
	_, _ = io.WriteString(stderr, text)
	for range 20 {
		if _, err := stdout.Write(bytes.Repeat([]byte("y"), 1<<20)); err != nil {
			t.Fatalf("the command was stopped: %v", err)
		}
	}
	w.FinishOutput(http.StatusOK, output, api.Exit{ExitCode: 3})

	var got api.ExecOutput
	if err := json.Unmarshal(body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if got.Stderr != text || len(got.Stdout) != api.MaxCollectedOutput || !got.Truncated || got.ExitCode != 3 {
		t.Errorf("got %d and %d bytes, %+v, truncated: %v", len(got.Stdout), len(got.Stderr), got.Exit, got.Truncated)
	}
}

func TestALargeBufferLeavesSmallOnesTheirShare(t *testing.T) {
	shared := semaphore.NewWeighted(100)
	fill := func(n int) (*Reply, error) {
		w, _ := recorded(shared)
		_, err := w.NewBuffer(1 << 20).Write(make([]byte, n))
		return w, err
	}
	hog, err := fill(freeBytes + 100)
	if _, small := fill(freeBytes); err != nil || small != nil {
		t.Fatal(err, small)
	}
	if _, err := fill(freeBytes + 1); !errors.Is(err, errNoRoom) {
		t.Errorf("past the shared limit: %v", err)
	}
	hog.end()
	if _, err := fill(freeBytes + 100); err != nil {
		t.Errorf("after the large one's end: %v", err)
	}
}

func TestBase64SpansPieces(t *testing.T) {
	w, body := recorded(nil)
	data := bytes.Repeat([]byte{1, 2, 3, 4, 5}, 2*piece)
	w.FinishBase64("data", data)
	var got struct{ Data []byte }
	if err := json.Unmarshal(body.Bytes(), &got); err != nil || !bytes.Equal(got.Data, data) {
		t.Errorf("got %d of %d bytes, %v", len(got.Data), len(data), err)
	}
}
