package api

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestWorkingInAGuest(t *testing.T) {
	t.Parallel()
	id := create(t, `{"env":["WHO=sandbox"]}`)
	vm := "/v1/sandboxes/" + id

	t.Run("files", func(t *testing.T) {
		content := strings.Repeat("\x00\xff\r\n", 50_000)
		sh(t, id, "mkdir /a")
		shared.want(t, 204, "PUT "+vm+"/file?path=/a/x%20y", content)
		archive := shared.want(t, 200, "GET "+vm+"/archive?path=/a", "").body
		shared.want(t, 204, "PUT "+vm+"/archive?path=/b", archive)
		shared.exactly(t, 200, "GET "+vm+"/file?path=/b/x%20y", "", content)
		shared.want(t, 200, "GET "+vm+"/dir?path=/b", "", `[{"name":"x y","is_dir":false,"is_symlink":false,"size":200000,`)
		shared.want(t, 404, "GET "+vm+"/file?path=/none", "", "/none")
		shared.want(t, 400, "GET "+vm+"/file?path=/a", "")
		shared.want(t, 400, "GET "+vm+"/dir", "", "path")
		shared.want(t, 400, "PUT "+vm+"/archive?path=/c", "this is no archive")
	})
	t.Run("trees and their differences", func(t *testing.T) {
		shared.want(t, 204, "PUT "+vm+"/file?path=/t/new/x&parents=true&owner=7:8", "x\n")
		shared.want(t, 200, "PUT "+vm+"/tree?path=/t", "100600 0 0 2 0 0 y\x00y\n\x00", " y\x00\x00")
		shared.want(t, 200, "GET "+vm+"/tree?path=/t", "", "40755 7 8 0 0 0 new\x00100644 7 8 2 0 ", "\x00100600 0 0 2 0 ")
		shared.want(t, 200, "POST "+vm+"/tree?path=/t", "y\x00none\x00", " y\x00y\n0 0 0 0 0 0 none\x00\x00")
		shared.want(t, 400, "POST "+vm+"/tree?path=/t", "../etc/passwd\x00")
		shared.want(t, 404, "GET "+vm+"/tree?path=/none", "")
		shared.exactly(t, 200, "GET /v1/diff?path=/t&new="+id, "", `[{"kind":"A","path":"/t/new/x"},{"kind":"A","path":"/t/y"}]`)
		shared.exactly(t, 200, "GET /v1/patch?old="+id+"&new="+id, "", "")
		shared.want(t, 400, "GET /v1/diff", "", "new")
		shared.want(t, 404, "GET /v1/patch?new=none", "", "none")
		shared.want(t, 204, "POST "+vm+"/entrypoint", "")
	})
	t.Run("jobs", func(t *testing.T) {
		shared.exactly(t, 200, "GET "+vm+"/jobs", "", `[]`)
		job := vm + "/jobs/" + field(t, shared.want(t, 201, "POST "+vm+"/jobs", `{"args":["sh","-c","echo $WHO; exit 4"]}`), "id")
		shared.exactly(t, 200, "GET "+job+"/output?follow=true", "", "sandbox\n")
		shared.want(t, 200, "GET "+job, "", `"running":false,"exit_code":4`)
		job = vm + "/jobs/" + field(t, shared.want(t, 201, "POST "+vm+"/jobs", `{"args":["sleep","6000"]}`, `"exit_code":null`), "id")
		shared.want(t, 200, "DELETE "+job, "", `"exit_code":137`)
		for _, request := range []string{"GET %", "DELETE %", "GET %/output"} {
			shared.want(t, 404, strings.Replace(request, "%", vm+"/jobs/none", 1), "")
		}
	})
	t.Run("a terminal is resized and signalled", func(t *testing.T) {
		conn := shared.dial(t, vm+"/exec")
		send(t, conn, websocket.MessageText, `{"args":["sh","-c","trap 'stty size' WINCH; stty size; while :; do sleep 1; done"],"terminal":{"cols":90,"rows":30}}`)
		readUntil(t, conn, "30 90")
		send(t, conn, websocket.MessageText, `{"resize":{"cols":100,"rows":40}}`)
		readUntil(t, conn, "40 100")
		send(t, conn, websocket.MessageText, `{"signal":9}`)
		readUntil(t, conn, `{"exit_code":137,"timed_out":false}`)
	})
	t.Run("a bad control message ends the command", func(t *testing.T) {
		conn := shared.dial(t, vm+"/exec")
		send(t, conn, websocket.MessageText, `{"args":["sleep","6000"]}`)
		send(t, conn, websocket.MessageText, `{"signal":65}`)
		readUntil(t, conn, `"error":"signal must be from 1 to 64","status":400`)
	})
	t.Run("a caller that goes away ends its command", func(t *testing.T) {
		sh(t, id, "mkfifo /held")
		ctx, cancel := context.WithCancel(t.Context())
		left := make(chan error)
		go func() {
			_, err := shared.exchange(ctx, "POST "+vm+"/exec", `{"args":["sh","-c","exec >/held; echo up; exec sleep 6000"],"timeout_secs":6000}`)
			left <- err
		}()
		// cat ends when the command that holds the other end has.
		conn := shared.dial(t, vm+"/exec")
		send(t, conn, websocket.MessageText, `{"args":["cat","/held"]}`)
		readUntil(t, conn, "up")
		cancel()
		if <-left == nil {
			t.Error("the request got a response")
		}
		readUntil(t, conn, `"exit_code":0`)
	})
	t.Run("a caller that does not read holds up nobody", func(t *testing.T) {
		conn := shared.dial(t, vm+"/exec")
		send(t, conn, websocket.MessageText, `{"args":["yes"]}`)
		readUntil(t, conn, "y\n")
		if got := sh(t, id, "echo next"); got != "next\n" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a file is read up to its limit", func(t *testing.T) {
		shared.want(t, 204, "PUT "+vm+"/file?path=/big", "")
		shared.want(t, 204, "POST /sandboxes/"+id+"/truncate", `{"path":"/big","size":16777216}`)
		shared.want(t, 200, "POST /sandboxes/"+id+"/read-file", `{"path":"/big"}`)
		shared.want(t, 204, "POST /sandboxes/"+id+"/truncate", `{"path":"/big","size":16777217}`)
		shared.want(t, 400, "POST /sandboxes/"+id+"/read-file", `{"path":"/big"}`, "16 MiB")
	})
	t.Run("the console, and eval with no Python", func(t *testing.T) {
		sh(t, id, "echo '<html>' >/dev/console")
		if a := shared.want(t, 200, "GET "+vm+"/logs", "", "<html>"); a.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("a browser may take the console for a page: %v", a.header)
		}
		shared.want(t, 200, "POST "+vm+"/eval", `{"code":"1"}`, `"result":null`, "python3", `"exit_code":127`)
	})
}

func TestAGuestThatHangsIsGivenUpOn(t *testing.T) {
	t.Parallel()
	capped.Guard(t)
	id := create(t, "")
	const freezeAgent = "cd /sys/fs/cgroup; mkdir frozen; echo 1 >frozen/cgroup.procs; echo 1 >frozen/cgroup.freeze"
	hung := make(chan response, 1)
	go func() {
		a, _ := shared.exchange(t.Context(), "POST /v1/sandboxes/"+id+"/exec", `{"args":["sh","-ec","`+freezeAgent+`"],"timeout_secs":10}`)
		hung <- a
	}()
	shared.want(t, 200, "POST /v1/sandboxes/"+create(t, idleWorkload)+"/ping", "")
	if a := <-hung; a.status != http.StatusGatewayTimeout {
		t.Errorf("got %v", a)
	}
	shared.want(t, 204, "DELETE /v1/sandboxes/"+id, "")
}

func TestImages(t *testing.T) {
	t.Parallel()
	ext4, err := os.ReadFile(shared.busybox)
	if err != nil {
		t.Fatal(err)
	}
	shared.want(t, 201, "PUT /v1/images/sent", string(ext4), `"name":"sent"`)
	shared.want(t, 200, "GET /v1/images", "", `"name":"sent"`)
	shared.want(t, 204, "DELETE /v1/images/sent", "")
	shared.want(t, 404, "DELETE /v1/images/sent", "")
}
