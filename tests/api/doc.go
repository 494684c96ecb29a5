// Package api tests the HTTP API over real sockets, against real guests. Each
// exchange with a documented route is held to the OpenAPI document, and a whole
// run fails if some route was never exercised.
package api
