package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// socketsSource takes the ports of a TCP server and of a UDP echo server. It leaves a server on port 8000.
const socketsSource = `
import os, socket, struct, sys
tcp, udp = (("10.0.2.2", int(port)) for port in sys.argv[1:])
def connect(word):
    c = socket.create_connection(tcp); c.sendall(word); return c
def abort(c):
    c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)); c.close()
def end_of(c):
    try:
        while c.recv(99): pass
        return "end"
    except ConnectionResetError: return "reset"

waiting = connect(b"w"); waiting.shutdown(socket.SHUT_WR)
for _ in range(300): socket.create_connection(tcp).close()
# The guest forgets each closed connection as the worker frees its slot.
assert open("/proc/net/tcp").read().count(" 05 ") < 280
c = connect(b"r"); c.recv(1); c.sendall(b"!"); print(end_of(c))
print(waiting.recv(99).decode())
c = connect(b"a"); c.recv(1); abort(c)

for size in 0, 1:
    with socket.socket(type=socket.SOCK_DGRAM) as u:
        u.connect(udp); u.send(b"x" * size); assert len(u.recv(9)) == size

server = socket.create_server(("", 8000)); sys.stdout.flush()
if os.fork() == 0:
    os.closerange(0, 3)
    while True:
        c = server.accept()[0]; request = c.recv(999); c.sendall(b"HTTP/1.0 200 OK\r\n\r\nhalf")
        if b"/cut" in request: abort(c)
        elif b"/listen" in request: open("/tmp/heard", "w").write(end_of(c))
`

func TestClosesAndResetsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	succeed(t, err)
	defer tcp.Close()
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	succeed(t, err)
	defer udp.Close()
	go func() {
		for datagram := make([]byte, 9); ; {
			n, from, err := udp.ReadFrom(datagram)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(datagram[:n], from) // the guest notices each failure of these servers
		}
	}()
	abort := func(conn net.Conn) { _, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close() }
	aborted := make(chan error, 1)
	go func() {
		var waiting net.Conn
		for word := make([]byte, 1); ; {
			conn, err := tcp.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			switch n, _ := conn.Read(word); string(word[:n]) {
			case "w":
				waiting = conn
			case "r":
				_, _ = conn.Write(word)
				_, _ = conn.Read(word)
				abort(conn)
				_, _ = io.WriteString(waiting, "late")
			case "a":
				_, _ = conn.Write(word)
				_, err := io.ReadAll(conn)
				aborted <- err
			}
		}
	}()

	ports := []string{fmt.Sprint(tcp.Addr().(*net.TCPAddr).Port), fmt.Sprint(udp.LocalAddr().(*net.UDPAddr).Port)}
	vm := harness.MustJSON[api.Sandbox](r, "boot", "python", "-p", "8000", "--net", "none", "--allow", "host:"+ports[0]+",host:"+ports[1])
	removeLater(r, vm.ID)
	equal(t, "what the guest saw", r.Must("exec", vm.ID, "--", "python3", "-c", socketsSource, ports[0], ports[1]), "reset\nlate")
	contains(t, "the server's read", fmt.Sprint(<-aborted), "reset")

	visit := func(request string) net.Conn {
		conn, err := net.Dial("tcp", vm.Ports[0].Host.String())
		succeed(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		succeed(t, conn.SetDeadline(time.Now().Add(harness.Timeout)))
		_, err = io.WriteString(conn, request)
		succeed(t, err)
		return conn
	}
	listened := visit("/listen")
	_, err = listened.Read(make([]byte, 1))
	succeed(t, err)
	abort(listened)
	_, err = io.ReadAll(visit("/cut"))
	contains(t, "a download from the published port", fmt.Sprint(err), "reset")
	equal(t, "what the guest's server saw", r.Sh(vm.ID, "cat /tmp/heard"), "reset")

	if preview, err := r.HTTP().Get("http://localhost/sandboxes/" + vm.ID + "/preview/8000/cut"); err == nil {
		defer preview.Body.Close()
		if body, err := io.ReadAll(preview.Body); err == nil && !strings.Contains(string(body), "reset") {
			t.Errorf("a cut preview looks whole: %s", body)
		}
	}

	open := visit("/hold")
	_, err = open.Read(make([]byte, 1))
	succeed(t, err)
	r.Must("suspend", vm.ID, "--tag", tagFor(r, "sockets"))
	_, err = io.ReadAll(open)
	contains(t, "a download from a VM that was suspended", fmt.Sprint(err), "reset")
}
