//go:build outside

package interpreter

import (
	"bytes"
	"encoding/json"
	"image/png"
	"os/exec"
	"reflect"
	"testing"
)

// The kernel runs on this machine's Python here, since no built-in image has these libraries.
func TestFiguresAndTablesBecomeResults(t *testing.T) {
	line, _ := json.Marshal(request{ID: "ID", Env: []string{}, OwnEnv: map[string]string{}, Code: new(`
%matplotlib inline
import asyncio, matplotlib.pyplot as plt, pandas
await asyncio.sleep(0)
plt.plot([1, 2])
plt.show()
plt.bar([1], [1])
pandas.DataFrame({"a": [1, 2]})`)})
	kernel := exec.CommandContext(t.Context(), "/usr/bin/python3", "-c", kernelScript)
	kernel.Stdin, kernel.Env = bytes.NewReader(append(line, '\n')), []string{"HOME=" + t.TempDir(), "PATH=/usr/bin"}
	printed, err := kernel.StdoutPipe()
	if err != nil || kernel.Start() != nil {
		t.Fatal("python3 does not start", err)
	}
	t.Cleanup(func() { _ = kernel.Wait() })
	var out bytes.Buffer
	if err := copyExecution(&out, printed, "ID"); err != nil {
		t.Fatal(err)
	}
	var kinds []string
	for messages := json.NewDecoder(&out); messages.More(); {
		var m struct {
			Type, Text, Traceback string
			PNG                   []byte
			Data                  map[string][]int
		}
		if err := messages.Decode(&m); err != nil {
			t.Fatal(err)
		}
		if _, err := png.Decode(bytes.NewReader(m.PNG)); err == nil {
			kinds = append(kinds, "figure")
		} else if reflect.DeepEqual(m.Data["a"], []int{1, 2}) {
			kinds = append(kinds, "table")
		} else if m.Type != "number_of_executions" {
			kinds = append(kinds, m.Text+m.Traceback)
		}
	}
	if want := []string{"figure", "table", "figure"}; !reflect.DeepEqual(kinds, want) {
		t.Errorf("got %q, want %q", kinds, want)
	}
}
