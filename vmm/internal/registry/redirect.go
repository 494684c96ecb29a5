package registry

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
)

const maxRedirects = 10

// addressOf is the zero address for a host that has a name.
func addressOf(u *url.URL) netip.Addr {
	address, _ := netip.ParseAddr(u.Hostname())
	return address.Unmap()
}

func isPrivate(u *url.URL) bool { return addressOf(u).IsPrivate() || addressOf(u).IsLoopback() }

// original returns the request that began a chain of redirects.
func original(req *http.Request) *http.Request {
	for req.Response != nil && req.Response.Request != nil {
		req = req.Response.Request
	}
	return req
}

// redirectOf returns where a download has been redirected to, or nil.
func redirectOf(resp *http.Response) *url.URL {
	if method := resp.Request.Method; method != http.MethodGet && method != http.MethodHead || resp.StatusCode/100 != 3 {
		return nil
	}
	to, _ := resp.Location()
	return to
}

// redirected returns the request that follows resp. It carries no credentials.
func redirected(resp *http.Response, to *url.URL) *http.Request {
	req := resp.Request.Clone(resp.Request.Context())
	req.URL, req.Host, req.Response = to, "", resp
	req.Header.Del("Authorization")
	return req
}

// admitRedirect keeps a registry from aiming a request at a service that trusts this
// machine. Other hosts need a certificate for their address, or the user's word: see admit.
func (g guard) admitRedirect(req *http.Request) error {
	from, to := original(req).URL, req.URL
	switch address := addressOf(to); {
	case to.Host == from.Host:
		return nil
	case address.IsLinkLocalUnicast(), address.IsUnspecified(), address.IsMulticast():
		return plainError(fmt.Sprintf("%s redirects to %s, where no registry keeps its storage; tell its operator", from.Host, to.Host))
	case isLoopback(to.Host) && !isLoopback(from.Host) && !slices.Contains(g.insecure, to.Host):
		return plainError(fmt.Sprintf("%s redirects to %s on this machine; if you expect that, set %s=%[2]s", from.Host, to.Host, insecureVariable))
	}
	return nil
}
