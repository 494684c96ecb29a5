package e2b

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

// proxy responds from a server in the guest.
func proxy(c call) error {
	t := targetOf(c.r)
	if t.port == 0 {
		return errs.Invalid("the sandbox's port must be from 1 to 65535")
	}
	port, policy := uint16(t.port), c.w.Header().Get(httpapi.PolicyHeader)
	return c.w.Proxy(c.r, httpapi.Upstream{
		Dial: func(ctx context.Context) (net.Conn, error) {
			conn, err := c.Guests.Dial(ctx, c.vm.ID, port)
			if err != nil && !isGone(err) {
				return nil, c.errAtEdge(http.StatusBadGateway, "The sandbox is running but port is not open")
			} else if err == nil && slices.Contains(c.Network.HTTPSPorts, port) {
				conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // the connection is to the guest itself
			}
			return conn, err
		},
		Rewrite: func(out *http.Request) {
			out.URL = &t.url
			if out.URL.Scheme, out.URL.Host = "http", "localhost"; c.Network.MaskRequestHost != "" {
				out.Host = strings.ReplaceAll(c.Network.MaskRequestHost, "${PORT}", strconv.Itoa(t.port))
			}
			for _, name := range []string{idHeader, portHeader, trafficHeader} {
				out.Header.Del(name)
			}
			// The guest's server may have keys of its own.
			if isKey(c.w.Guard(), strings.TrimSpace(out.Header.Get(keyHeader))) {
				out.Header.Del(keyHeader)
			}
		},
		Isolate: func(header http.Header) {
			if t.ownOrigin {
				c.w.Header().Del("X-Content-Type-Options")
			} else {
				header.Add(httpapi.PolicyHeader, policy)
			}
			// A cookie for a whole domain would reach the other sandboxes.
			for i, cookie := range header["Set-Cookie"] {
				parts := strings.Split(cookie, ";")
				header["Set-Cookie"][i] = strings.Join(append(parts[:1], slices.DeleteFunc(parts[1:], func(attribute string) bool {
					name, _, _ := strings.Cut(attribute, "=")
					return strings.EqualFold(strings.TrimSpace(name), "domain")
				})...), ";")
			}
		},
	})
}
