//go:build soak

package migrate

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/soak"
)

func TestSoakAWriterMovesAroundThreeDaemons(t *testing.T) { moveAround(t, soak.Count(t, 1000)) }

// everyDevice uses the entropy device, the disk, the console, the network and the balloon, and prints through vsock.
const everyDevice = `i=0
until [ -e /stop ]; do
	i=$((i+1))
	{ head -c 1024 /dev/hwrng; head -c 3000000 /dev/urandom; } >/dev/shm/data
	dd if=/dev/shm/data of=/data bs=64k conv=fsync status=none
	dd if=/data bs=64k iflag=direct status=none | cmp - /dev/shm/data
	rm /dev/shm/data
	echo $i >/dev/console
	timeout 3 wget -qO /dev/null "$0" 2>/dev/null || true
	echo $i $(cut -d' ' -f1 /proc/uptime) $(date +%s)
done`

func TestSoakLinuxMovesUnderLoadOnEveryDevice(t *testing.T) {
	fetched := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 100_000))
		select {
		case fetched <- struct{}{}:
		default:
		}
	}))
	defer server.Close()
	_, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	from, to := newNode(t, harness.Linux), newNode(t, harness.Linux)
	from.Must("boot", "--mem", "128M", "--name", "vm", "--allow", "host:"+port)
	job := from.Must("exec", "-d", "vm", "--", "sh", "-ec", everyDevice, "http://host.ramify.internal:"+port)
	moves := soak.Count(t, 20)
	for range moves {
		select {
		case <-fetched:
		case <-harness.Context(t).Done():
			t.Fatal("the guest has stopped fetching:", from.Try("job", "logs", "vm", job))
		}
		m := from.move("vm", to)
		t.Logf("%d us of downtime, %d us unreachable, and the rounds %v", m.DowntimeMicros, m.UnreachableMicros, m.Rounds)
		from, to = to, from
	}
	from.Sh("vm", "touch /stop")
	if lines := wantNoGap(t, from.Must("job", "logs", "-f", "vm", job)); lines < moves {
		t.Errorf("the job has gone round %d times", lines)
	}
}
