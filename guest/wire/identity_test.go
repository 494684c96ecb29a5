package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestRenewLeavesTheClockRight(t *testing.T) {
	for name, c := range map[string]struct {
		dial, unserved, renewing time.Duration
		wantCalls                int
	}{
		"prompt":          {wantCalls: 1},
		"slow to connect": {dial: time.Minute, wantCalls: 1},
		"slow to renew":   {renewing: time.Minute, wantCalls: 1},
		"served late":     {unserved: time.Minute, wantCalls: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls, renewals int
			var lag time.Duration
			h := stub{
				setClock: func(now time.Time) error { lag = time.Since(now); return nil },
				renew:    func(Identity) error { renewals++; time.Sleep(c.renewing); return nil },
			}
			inner := connect(t, func(conn net.Conn) {
				if calls++; calls == 1 {
					time.Sleep(c.unserved)
				}
				_ = Serve(t.Context(), conn, h)
			})
			client := Client{Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
				time.Sleep(c.dial)
				return inner.Dial(ctx)
			}}
			if err := client.Renew(t.Context(), "a"); err != nil || lag != 0 || calls != c.wantCalls || renewals != 1 {
				t.Errorf("%s: error %v, lag %v, %d calls (want %d), %d renewals", name, err, lag, calls, c.wantCalls, renewals)
			}
		})
	}
}

func TestEachRenewalIsNew(t *testing.T) {
	var ids []Identity
	client := serve(t, stub{
		setClock: func(time.Time) error { return nil },
		renew:    func(id Identity) error { ids = append(ids, id); return nil },
	})
	for range 2 {
		if err := client.Renew(t.Context(), "web_1"); err != nil {
			t.Fatal(err)
		}
	}
	a, b := ids[0], ids[1]
	if a.Hostname != "web_1" || !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(a.MachineID) || len(a.Entropy) != 32 {
		t.Errorf("malformed: %+q", a)
	}
	if a.MachineID == b.MachineID || a.Entropy == b.Entropy {
		t.Errorf("repeated: %+q", ids)
	}
}

func TestRenewFailsWithTheClock(t *testing.T) {
	client := serve(t, stub{setClock: func(time.Time) error { return syscall.EPERM }})
	if err := client.Renew(t.Context(), "a"); !errors.Is(err, syscall.EPERM) {
		t.Errorf("got %v, want EPERM", err)
	}
}

func TestBadHostnamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "a b", "a\nmachine_id=0", strings.Repeat("a", 65)} {
		if err := scripted(nil).Renew(t.Context(), name); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q: got %v, want %v", name, err, ErrInvalid)
		}
	}
}
