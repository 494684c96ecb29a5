// Command example shows package client at work: it boots Linux, writes a script,
// branches the VM, and has each child run the script.
//
//	ramify ls # starts the daemon
//	go run ./vmm/client/example ~/.local/share/ramify/ramify.sock
//	RAMIFY_TOKEN=$(cat token) go run ./vmm/client/example https://builder:8889
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const script = `import os; print("hello from", os.uname().nodename)`

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: example SOCKET|URL")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func connect(address string) (*client.Client, error) {
	if strings.Contains(address, "://") {
		return client.NewRemote(client.Remote{URL: address, Token: os.Getenv("RAMIFY_TOKEN")})
	}
	return client.New(address), nil
}

func run(address string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c, err := connect(address)
	if err != nil {
		return err
	}
	defer c.Close()

	var made []string
	defer func() {
		for _, id := range made {
			err = errors.Join(err, c.Remove(context.WithoutCancel(ctx), id))
		}
	}()

	source, err := c.CreateOne(ctx, api.CreateRequest{Image: "python", MemoryBytes: new(int64(128 << 20))}, nil)
	if err != nil {
		return err
	}
	made = append(made, source.ID)
	if err := c.WriteFile(ctx, source.ID, "/greet.py", strings.NewReader(script)); err != nil {
		return err
	}

	branch, err := c.Branch(ctx, source.ID, api.BranchRequest{N: 2})
	if err != nil {
		return err
	}
	made = append(made, branch.Children...)
	fmt.Printf("the source paused for %d µs\n", branch.PauseMicros)

	for _, child := range branch.Children {
		exit, err := c.Exec(ctx, child, client.Command{
			Args:   []string{"python3", "-S", "/greet.py"},
			Stdout: os.Stdout, Stderr: os.Stderr,
		})
		if err != nil {
			return err
		}
		if exit.ExitCode != 0 {
			return fmt.Errorf("the command exited with %d", exit.ExitCode)
		}
	}
	return nil
}
