package agent

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// A machine is the kernel's global state, which tests must leave alone.
type machine interface {
	setClock(now time.Time) error
	reseed(entropy string) error
	setHostname(name string) error
	// newNamespace starts process 1 of a namespace. power gets the commands of reboot(2) that its programs ask for.
	newNamespace(spec forkSpec, power func(how int)) (ns namespace, pid int, err error)
	log() []byte
}

// A commandGroup holds a command and all its descendants, however they detach themselves.
type commandGroup interface {
	// enter starts the group's first process with fork, after adding to its attributes.
	enter(attr *syscall.SysProcAttr, fork func() (pid int, err error)) (pid int, err error)
	terminate()
	kill()
	awaitEmpty(limit time.Duration)
	// release lets go of the group. Processes that are still in it live on.
	release()
}

// An agent is the [wire.Handler] of a guest.
type agent struct {
	files
	places
	processes
	jobs    jobTable
	python  python
	image   wire.Image
	folders folders

	machine  machine
	identity *identity
	children *reaper
	newGroup func() (commandGroup, error)

	entryMu  sync.Mutex // held while the entry point is started
	entry    atomic.Pointer[entrypoint]
	bootTime time.Duration

	shutdowns chan shutdown // holds the first request

	// tasks owns the goroutines of calls and commands.
	tasks sync.WaitGroup
}

func newAgent(m machine, id *identity, children *reaper, newGroup func() (commandGroup, error)) *agent {
	a := &agent{
		python:  python{program: "python3", lock: make(chan struct{}, 1)},
		machine: m, identity: id, children: children, newGroup: newGroup,
		shutdowns: make(chan shutdown, 1), bootTime: uptime(),
	}
	a.places.image, a.agent = &a.image, a
	return a
}

func (a *agent) Ping() wire.Info {
	info := wire.Info{PID: os.Getpid(), Language: "go"}
	if in := a.python.running(); in != nil {
		info.Warm, info.NumPy = true, in.numpy
	}
	return info
}

func (a *agent) SetClock(now time.Time) error {
	return a.machine.setClock(now)
}

func (a *agent) Renew(id wire.Identity) error {
	if err := a.machine.reseed(id.Entropy); err != nil {
		return err
	}
	if err := a.machine.setHostname(id.Hostname); err != nil {
		return err
	}
	return a.identity.publish(id)
}
