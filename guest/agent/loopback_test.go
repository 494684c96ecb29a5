package agent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
)

var relayHost = netip.MustParseAddr("127.0.0.4")

func listenOn(t *testing.T, addr string) *net.TCPListener {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(addr)})
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// askRelay starts a relay, and asks it from the given address for the port of a listener.
func askRelay(t *testing.T, from netip.Addr, server net.Listener) (*net.TCPConn, error) {
	l := listenOn(t, "127.0.0.1")
	go serveRelay(l, relayHost)
	client, err := net.DialTCP("tcp", &net.TCPAddr{IP: from.AsSlice()}, l.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = client.Close() })
	must(t, client.SetDeadline(time.Now().Add(time.Minute)))
	_, err = client.Write(binary.BigEndian.AppendUint16(nil, server.Addr().(*net.TCPAddr).AddrPort().Port()))
	if err == nil {
		_, err = io.ReadFull(client, make([]byte, len(wire.RelayAccepted)))
	}
	return client, err
}

// eachDirection gives a test both ends of a relayed connection, first one way round and then the other.
func eachDirection(t *testing.T, test func(t *testing.T, a, b *net.TCPConn)) {
	for i, name := range []string{"from the client", "from the server"} {
		t.Run(name, func(t *testing.T) {
			l := listenOn(t, "127.0.0.1")
			client, err := askRelay(t, relayHost, l)
			must(t, err)
			server, err := l.AcceptTCP()
			must(t, err)
			defer server.Close()
			must(t, server.SetDeadline(time.Now().Add(time.Minute)))
			ends := []*net.TCPConn{client, server}
			test(t, ends[i], ends[1-i])
		})
	}
}

func TestTheRelayCarriesEachHalfToItsOwnEnd(t *testing.T) {
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	eachDirection(t, func(t *testing.T, a, b *net.TCPConn) {
		for _, ends := range [][2]*net.TCPConn{{a, b}, {b, a}} {
			sent := make(chan error, 1)
			go func() {
				_, err := ends[0].Write(data)
				sent <- errors.Join(err, ends[0].CloseWrite())
			}()
			got, err := io.ReadAll(ends[1])
			if must(t, errors.Join(err, <-sent)); !bytes.Equal(got, data) {
				t.Fatalf("got %d other bytes", len(got))
			}
		}
	})
}

func TestTheRelayPassesOnAResetAfterTheDataBeforeIt(t *testing.T) {
	eachDirection(t, func(t *testing.T, a, b *net.TCPConn) {
		// That is more than b's window, so the relay holds some of it when the reset comes.
		data := bytes.Repeat([]byte("x"), 256<<10)
		_, err := a.Write(data)
		must(t, err)
		flush(a)
		reset(a)
		if got, err := io.ReadAll(b); len(got) != len(data) || !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("read %d of %d bytes, and then %v", len(got), len(data), err)
		}
	})
}

func TestTheRelayPassesOnAResetAfterAHalfClose(t *testing.T) {
	eachDirection(t, func(t *testing.T, a, b *net.TCPConn) {
		must(t, a.CloseWrite())
		_, err := io.ReadAll(b)
		must(t, err)
		reset(a)
		raw, err := b.SyscallConn()
		must(t, err)
		must(t, raw.Read(func(fd uintptr) bool { return tcpInfo(fd).State == unix.BPF_TCP_CLOSE }))
	})
}

func TestAResetThatAWriteHasSeenIsRelayedAsAReset(t *testing.T) {
	pair := func() (near, far *net.TCPConn) {
		l := listenOn(t, "127.0.0.1")
		near, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		must(t, err)
		far, err = l.AcceptTCP()
		must(t, err)
		t.Cleanup(func() { reset(near); reset(far) })
		return near, far
	}
	src, sender := pair()
	dst, receiver := pair()
	reset(sender)
	for err := error(nil); err == nil; {
		_, err = src.Write([]byte("x"))
	}
	forward(dst, src, 0)
	if _, err := io.ReadAll(receiver); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %v, want a reset", err)
	}
}

func TestTheRelayResetsOtherClientsAndThoseOfAClosedPort(t *testing.T) {
	l := listenOn(t, "127.0.0.1")
	if _, err := askRelay(t, relayHost.Next(), l); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("another client got %v", err)
	}
	// While this listener has the port at another address, no other test gets it for all of them.
	if _, err := askRelay(t, relayHost, listenOn(t, "127.0.0.9")); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client of a closed port got %v", err)
	}
}
