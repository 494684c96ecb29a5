package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"
)

// A Handler carries out calls in the guest. Its methods are those of [Client], seen from the other
// end, and are called concurrently.
//
// When the connection breaks, the readers and writers that a method was given fail with
// [ErrBroken]. Its context ends too, except in Exec and Eval, which only the host can cancel.
type Handler interface {
	Ping() Info
	SetClock(now time.Time) error
	Renew(id Identity) error
	Stop(grace time.Duration)
	CheckpointDisk(sync bool) error
	MountFolders(wanted []Mount) error
	Usage() (Usage, error)
	Exec(ctx context.Context, cmd Command) (Result, error)
	Eval(ctx context.Context, code string) (Evaluation, error)
	Jobs
	Entrypoints
	Files
	Trees
	Processes
	Places
}

// Serve handles the one call on conn, and closes it. The handler's errors go to the host;
// Serve returns those of the connection.
func Serve(ctx context.Context, conn io.ReadWriteCloser, h Handler) error {
	s := &session{frames: newFramer(conn)}
	defer func() {
		// Closing on input that is still under way would reset the connection, and the response
		// could be lost with it. So a host that may be sending closes first.
		s.listener.Wait()
		_ = conn.Close()
	}()
	k, payload, err := s.frames.receive()
	if errors.Is(err, ErrBroken) {
		return err
	}
	var response message
	if err == nil {
		s.kind = k
		response, err = s.dispatch(ctx, h, payload)
	}
	if err == nil {
		payload, err = encode(response)
	}
	if err == nil {
		return s.frames.send(kindResponse, payload)
	}
	if payload, err = encode(asGuestError(err).fields); err != nil {
		return err
	}
	return s.frames.send(kindFailure, payload)
}

// A session is a call in progress, in the guest.
type session struct {
	frames *framer
	kind   kind

	// Set by listen.
	listener   sync.WaitGroup
	connection context.Context // ends when the connection does
	input      *inputBuffer
	signals    chan syscall.Signal
	resizes    chan WindowSize
}

func (s *session) dispatch(ctx context.Context, h Handler, payload []byte) (message, error) {
	switch s.kind {
	case kindPing:
		info := h.Ping()
		info.Capabilities = capabilities()
		return info.fields, nil
	case kindSetClock, kindRenew:
		return serveClock(h, s.kind, payload)
	case kindStop:
		return nil, serveStop(h, payload)
	case kindCheckpoint:
		return nil, h.CheckpointDisk(len(payload) > 0)
	case kindMountFolders:
		return nil, serveMountFolders(h, payload)
	case kindExec:
		return s.exec(ctx, h, payload)
	case kindEval:
		return s.eval(ctx, h, payload)
	case kindStartJob, kindJobs, kindJobOutput, kindKillJob, kindStartEntrypoint:
		return s.job(ctx, h, payload)
	case kindEntrypointOutput:
		return s.entrypointOutput(ctx, h, payload)
	case kindReadFile, kindWriteFile, kindReadTar, kindWriteTar, kindChmod, kindChown, kindMkdir,
		kindTruncate, kindRename, kindCopy, kindSymlink, kindReadlink, kindListDir:
		return s.file(ctx, h, payload)
	case kindPut, kindListTree, kindReadTree, kindWriteTree, kindFreeze:
		return nil, s.tree(ctx, h, payload)
	case kindStartProcess, kindAttachProcess, kindListProcesses, kindWriteProcess, kindSignalProcess, kindResizeProcess:
		return s.process(ctx, h, payload)
	case kindStatPlace, kindMakeDir, kindMovePlace, kindRemovePlace, kindListPlace, kindReadPlace, kindWritePlace, kindWatchPlace:
		return s.place(ctx, h, payload)
	case kindUsage:
		usage, err := h.Usage()
		return usage.fields, err
	default:
		return nil, fmt.Errorf("the guest's agent is too old for request %d; `ramify restart VM` boots its disk with the current one", s.kind)
	}
}

func (s *session) stdout() io.Writer { return frameWriter{s.frames, kindStdout} }

// listen starts taking the host's further frames, which overwrite the request's payload.
// The context that it returns ends when the host gives up on the call.
func (s *session) listen(ctx context.Context) context.Context {
	const pendingSignals = 16
	s.input = newInputBuffer(s.frames)
	s.signals = make(chan syscall.Signal, pendingSignals)
	s.resizes = make(chan WindowSize, 1)
	ctx, cancel := context.WithCancel(ctx)
	connection, disconnected := context.WithCancel(context.WithoutCancel(ctx))
	s.connection = connection
	s.listener.Go(func() {
		defer disconnected()
		var err error
		for err == nil {
			err = s.takeFrame(cancel)
		}
		s.input.end(err)
		if !s.kind.outlivesConnection() {
			cancel()
		}
	})
	return ctx
}

// takeFrame never waits for the handler, so that a cancellation always gets through.
func (s *session) takeFrame(cancel context.CancelFunc) error {
	k, payload, err := s.frames.receive()
	if err != nil {
		return err
	}
	switch k {
	case kindInput:
		return s.input.put(payload)
	case kindInputEnd:
		s.input.end(io.EOF)
	case kindCancel:
		cancel()
	case kindSignal:
		var signal syscall.Signal
		if err := decode(payload, func(c *codec) { number(c, &signal) }); err != nil {
			return err
		}
		select {
		case s.signals <- signal:
		default: // dropped, as the kernel drops a signal that is already pending
		}
	case kindResize:
		var size WindowSize
		if err := decode(payload, size.fields); err != nil {
			return err
		}
		select {
		case <-s.resizes: // only the latest size matters
		default:
		}
		s.resizes <- size
	default:
		return fmt.Errorf("%w: unexpected frame of kind %d", ErrProtocol, k)
	}
	return nil
}
