package cli

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// counterSource is a package's one module. It counts visits in memory, and serves a long download.
// It listens on the guest's own address, and on each of its loopback addresses.
const counterSource = `
import itertools, os, socket, socketserver, struct, threading
visits = itertools.count(1)
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.readline()
        while self.rfile.readline().strip(): pass
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        if b"/long" in request:
            for i in range(256): self.wfile.write(bytes([i]) * 65536)
        elif b"/cut" in request:
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.request.detach())
        elif b"/peer" in request:
            self.wfile.write(self.client_address[0].encode())
        else:
            self.wfile.write(b"%d" % next(visits))
class IPv6Server(socketserver.ThreadingTCPServer): address_family = socket.AF_INET6
threading.Thread(target=socketserver.ThreadingTCPServer(("10.0.2.15", 8001), Handler).serve_forever).start()
threading.Thread(target=IPv6Server(("::1", 8002), Handler).serve_forever).start()
socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler).serve_forever()
`

func TestInstalledServerIsBranchedDuringADownload(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		wheel := zip.NewWriter(w)
		module, _ := wheel.Create("counter.py")
		_, _ = io.WriteString(module, counterSource)
		_ = wheel.Close() // the guest notices a failure
	}))
	defer mirror.Close()
	port := mirror.Listener.Addr().(*net.TCPAddr).Port
	source := harness.MustJSON[api.Sandbox](r, "boot", "python", "-p", "8000", "-p", "8001", "-p", "8002", "--net", "none", "--allow", fmt.Sprint("host:", port))
	removeLater(r, source.ID)
	r.Sh(source.ID, fmt.Sprintf(`wget -q -O /tmp/counter.whl http://host.ramify.internal:%d/counter-1.0-py3-none-any.whl
		mkdir -p /usr/lib/python3/dist-packages; unzip -q /tmp/counter.whl -d /usr/lib/python3/dist-packages
		python3 -m counter >/dev/null 2>&1 &
		until wget -q -O /dev/null http://127.0.0.1:8000/ 2>/dev/null; do sleep 1; done`, port))
	equal(t, "the second visit", fetch(t, source.Ports[0], "/"), "2")
	for i, want := range []string{"127.0.0.1", "10.0.2.2", "::1"} {
		equal(t, "the client's address", fetch(t, source.Ports[i], "/peer"), want)
		cut, err := web.Get("http://" + source.Ports[i].Host.String() + "/cut")
		if err == nil {
			_, err = io.ReadAll(cut.Body)
			succeed(t, cut.Body.Close())
		}
		contains(t, "the end of a response that was cut off", fmt.Sprint(err), "reset")
	}

	download, err := web.Get("http://" + source.Ports[0].Host.String() + "/long")
	succeed(t, err)
	defer download.Body.Close()
	var got, want bytes.Buffer
	_, err = io.CopyN(&got, download.Body, 1<<20)
	succeed(t, err)
	rest, body := make(chan error), download.Body
	go func() {
		_, err := io.Copy(&got, body)
		rest <- err
	}()
	b := harness.MustJSON[api.Branch](r, "branch", source.ID, "-n", "5")
	removeLater(r, b.Children...)
	succeed(t, <-rest)
	for i := range 256 {
		want.Write(bytes.Repeat([]byte{byte(i)}, 65536))
	}
	equal(t, "the download", digest(t, &got), digest(t, &want))

	equal(t, "the source's next visit", fetch(t, source.Ports[0], "/"), "3")
	equal(t, "the children", len(b.Sandboxes), 5)
	for _, child := range b.Sandboxes {
		equal(t, "a child's next visit", fetch(t, child.Ports[0], "/"), "3")
	}
	equal(t, "a child's package", r.Sh(b.Children[4], dropCaches+"cat /usr/lib/python3/dist-packages/counter.py"), strings.TrimSuffix(counterSource, "\n"))

	preview, err := r.HTTP().Get("http://localhost/sandboxes/" + b.Children[0] + "/preview/8000/")
	succeed(t, err)
	defer preview.Body.Close()
	visit, err := io.ReadAll(preview.Body)
	succeed(t, err)
	equal(t, "a visit through the preview route", string(visit), "4")
}
