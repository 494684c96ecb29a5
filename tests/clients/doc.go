// Package clients drives ramify with other projects' clients, from npm: E2B's SDKs and command line, and
// the official MCP client. The tests are in testdata, and need Node 20 and the build tag outside.
package clients
