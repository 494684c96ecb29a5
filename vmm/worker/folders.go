package worker

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/internal/folderrpc"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
	"github.com/ramify-vmm/ramify/vmm/worker/internal/confine"
	"github.com/ramify-vmm/ramify/vmm/worker/internal/folderfs"
)

// setFolderServer ends the server that it replaces.
func (s *server) setFolderServer(_ context.Context, c *call, _ workerrpc.Empty) error {
	f, err := takeFiles(c.attached.Files)()
	if err != nil {
		return err
	}
	socket, err := folderrpc.NewSocket(f)
	if err != nil {
		return err
	}
	s.machine.SetFileServer(socket.Conn())
	if previous := s.folderServer.Swap(socket); previous != nil {
		return previous.Close()
	}
	return nil
}

// serveFolders is the whole life of a folder server, which is this program in a process of its own.
func serveFolders() error {
	socket, err := folderrpc.NewSocket(os.Stdin)
	if err != nil {
		return err
	}
	conn := socket.Conn()
	var grant folderrpc.Grant
	if err := conn.ReceiveJSON(&grant); errors.Is(err, unix.ENOTSOCK) {
		return errStartedByHand
	} else if err != nil {
		return err
	}
	unix.Umask(0) // the guest has applied its own
	server, folders, err := folderfs.New(grant.Folders)
	if err == nil && !grant.Unconfined {
		err = confine.EnterFolders(server.Dirs())
	}
	if err != nil {
		return errors.Join(err, conn.SendJSON(folderrpc.Granted{Error: err.Error()}))
	}
	if err := conn.SendJSON(folderrpc.Granted{Folders: folders}); err != nil {
		return err
	}
	return conn.Forward(server)
}
