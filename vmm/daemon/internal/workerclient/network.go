package workerclient

import (
	"context"
	"io"
	"net"

	"github.com/ramify-vmm/ramify/vmm/internal/broker"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

// Broker serves the guest's outbound connections until ctx or the worker ends. Without it, the guest has none.
func (w *Worker) Broker(ctx context.Context, dialer broker.Dialer) error {
	conn, err := stream(ctx, w, workerrpc.Broker, workerrpc.Empty{}, noFiles)
	if err != nil {
		return err
	}
	broker.Serve(ctx, conn, dialer)
	return nil
}

// Connect takes over a client's socket and joins it to a TCP port of the guest. It
// returns once the guest has accepted. The caller must call wait, which returns when
// the connection or its own context has ended; the connection does not depend on that.
func (w *Worker) Connect(ctx context.Context, port uint16, client net.Conn) (wait func(context.Context), err error) {
	socket, err := broker.Attach(client)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	conn, err := stream(ctx, w, workerrpc.Connect, workerrpc.ConnectRequest{Port: port}, socket)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) {
		defer conn.Close()
		defer syncutil.CloseWhenDone(ctx, conn)()
		_, _ = io.Copy(io.Discard, conn)
	}, nil
}

// SetFolderServer takes over the socket of the server that holds the guest's host folders.
func (w *Worker) SetFolderServer(ctx context.Context, server net.Conn) error {
	socket, err := broker.Attach(server)
	if err != nil {
		return err
	}
	defer socket.Close()
	return do(ctx, w, workerrpc.SetFolderServer, workerrpc.Empty{}, socket)
}
