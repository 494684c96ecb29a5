// Package wsio has what both ends of a command's WebSocket need.
package wsio

import (
	"bytes"
	"context"

	"github.com/coder/websocket"
)

// ReadMessage is [websocket.Conn.Read] into a buffer, which it empties first. A stream of messages then makes no garbage.
func ReadMessage(ctx context.Context, conn *websocket.Conn, into *bytes.Buffer) (websocket.MessageType, error) {
	kind, r, err := conn.Reader(ctx)
	if into.Reset(); err == nil {
		_, err = into.ReadFrom(r)
	}
	return kind, err
}
