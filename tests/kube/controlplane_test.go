//go:build outside

// Package kube runs the controllers on a real control plane with no kubelet, with daemons as its nodes.
package kube

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/debian"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

const chart = "../../vmm/kube/chart"

var waitLimit = flag.Duration("wait-limit", 3*time.Minute, "how long the cluster may take for anything")

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A controlPlane is on loopback, and has the chart installed in the namespace ramify.
type controlPlane struct {
	testing.TB
	dir, bin, url, token string
	http                 *http.Client
	slowKubelet          *atomic.Bool      // leaves new Pods pending
	tokens               map[string]string // by the name of their kubeconfig
}

func freeAddress(t testing.TB) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	return l.Addr().String()
}

func newControlPlane(t testing.TB) *controlPlane {
	install := exec.CommandContext(t.Context(), "../../.ci/kubernetes")
	install.Stderr = os.Stderr
	bin, err := install.Output()
	check(t, err)
	address, etcd := freeAddress(t), "http://"+freeAddress(t)
	c := &controlPlane{TB: t, dir: t.TempDir(), bin: strings.TrimSpace(string(bin)), url: "https://" + address, token: rand.Text(), tokens: map[string]string{}, slowKubelet: &atomic.Bool{}}
	c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	keyFile := c.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.background("etcd", nil, filepath.Join(debian.Root(t, "etcd-server"), "usr/bin/etcd"), "--data-dir", filepath.Join(c.dir, "etcd"),
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", "http://"+freeAddress(t))
	c.background("kube-apiserver", nil, c.program("kube-apiserver"), "--etcd-servers", etcd, "--cert-dir", c.dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", strings.TrimPrefix(address, "127.0.0.1:"), "--endpoint-reconciler-type=none",
		"--token-auth-file", c.write("tokens", c.token+",admin,admin,system:masters\n"), "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer", c.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
		"--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=TaintNodesByCondition",
		"--audit-log-path", filepath.Join(c.dir, "writes"), "--audit-policy-file", c.write("audit.yaml", auditPolicy))
	c.eventually("the API server is ready", func() bool { _, err := c.request("GET /readyz", ""); return err == nil })
	flags := []string{"--kubeconfig", c.kubeconfig("admin", c.token), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"}
	c.background("kube-scheduler", nil, c.program("kube-scheduler"), flags...)
	c.must("", "helm", "lint", "--strict", chart, "--set=image=ramify.test/ramify")
	c.must("", "helm", "install", "ramify", chart, "--namespace=ramify", "--create-namespace", "--set=image=ramify.test/ramify")
	c.kubectl("api-resources") // which renews kubectl's cache of them
	// It comes last, so that it knows the new resources from its start. Without kubelets no node would stay ready, and the chart's own Pods would be of no use.
	c.background("kube-controller-manager", nil, c.program("kube-controller-manager"), append(flags, "--controllers=*,-nodelifecycle,-taint-eviction-controller,-daemonset,-deployment")...)
	c.finishPods()
	return c
}

const auditPolicy = `---
{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived],
 rules: [{level: Metadata, verbs: [create, update, patch, delete], userGroups: ["system:serviceaccounts:ramify"]}]}`

// writes returns a line for each request with which a controller has tried to change something.
func (c *controlPlane) writes() []string {
	text, _ := os.ReadFile(filepath.Join(c.dir, "writes")) // it is made at the first
	return strings.Split(string(text), "\n")
}

func (c *controlPlane) program(name string) string { return filepath.Join(c.bin, name) }

func (c *controlPlane) write(name, text string) string {
	check(c, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600))
	return filepath.Join(c.dir, name)
}

func (c *controlPlane) kubeconfig(name, token string) string {
	c.tokens[name] = token
	return c.write(name+".kubeconfig", fmt.Sprintf(`---
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {server: %q, certificate-authority: apiserver.crt}}], users: [{name: u, user: {token: %q}}]}`, c.url, token))
}

// background starts a program, and returns what kills it. A test that fails shows the end of its log.
func (c *controlPlane) background(name string, env []string, program string, args ...string) (kill func()) {
	log, err := os.CreateTemp(c.dir, name+".log")
	check(c, err)
	defer log.Close()
	ctx, cancel := context.WithCancel(c.Context())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), env...), log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(c, cmd.Start())
	kill = sync.OnceFunc(func() { cancel(); _ = cmd.Wait() }) // it has been killed
	c.Cleanup(func() {
		if kill(); c.Failed() {
			text, _ := os.ReadFile(log.Name()) // it only helps
			c.Logf("the log of %s ends with:\n%s", name, text[max(0, len(text)-800):])
		}
	})
	return kill
}

func (c *controlPlane) command(stdin, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(c.Context(), *waitLimit)
	c.Cleanup(cancel)
	if _, err := os.Stat(c.program(program)); err == nil {
		program = c.program(program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Env = append(os.Environ(), "HOME="+c.dir, "KUBECONFIG="+filepath.Join(c.dir, "admin.kubeconfig"), "PATH="+c.bin+":"+os.Getenv("PATH"))
	return cmd
}

func (c *controlPlane) try(stdin, program string, args ...string) harness.Result {
	c.Helper()
	r, err := harness.Collect(c.command(stdin, program, args...))
	check(c, err)
	return r
}

func (c *controlPlane) must(stdin, program string, args ...string) string {
	c.Helper()
	r := c.try(stdin, program, args...)
	if r.Code != 0 {
		c.Fatalf("%v\n%s", r, c.try("", "kubectl", "get", "ramify,pods", "-A", "-o=wide").Stdout)
	}
	return strings.TrimSpace(r.Stdout)
}

func (c *controlPlane) kubectl(args ...string) string {
	c.Helper()
	return c.must("", "kubectl", args...)
}

func (c *controlPlane) fails(phrase, stdin string, args ...string) {
	c.Helper()
	if r := c.try(stdin, "kubectl", args...); r.Code == 0 || !strings.Contains(r.Stderr, phrase) {
		c.Errorf("want a failure with %q for %s: %v", phrase, stdin, r)
	}
}

// eventually is for what no watch reports.
func (c *controlPlane) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(*waitLimit); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("it is still not so that %s\n%s", what, c.try("", "kubectl", "get", "ramify,pods", "-A", "-o=wide").Stdout)
		}
	}
}

// open sends a request as the administrator. A body is a merge patch.
func (c *controlPlane) open(request, body string) (io.ReadCloser, error) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(c.Context(), method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/merge-patch+json"}}
	response, err := c.http.Do(req)
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		text, err := io.ReadAll(response.Body)
		return nil, errors.Join(fmt.Errorf("%s: %s", request, text), err, response.Body.Close())
	}
	return response.Body, nil
}

func (c *controlPlane) request(request, body string) ([]byte, error) {
	response, err := c.open(request, body)
	if err != nil {
		return nil, err
	}
	defer response.Close()
	return io.ReadAll(response)
}

// finishPods does the one thing of a kubelet's that matters here: a disruption budget protects only a Pod that runs.
func (c *controlPlane) finishPods() {
	changes, err := c.open("GET /api/v1/pods?watch=true&resourceVersion=0&fieldSelector=status.phase=Pending,spec.nodeName!=", "")
	check(c, err)
	go func() {
		defer changes.Close()
		for lines := json.NewDecoder(changes); ; {
			var change struct {
				Type   string
				Object struct {
					Metadata struct{ Namespace, Name string }
				}
			}
			if lines.Decode(&change) != nil {
				return
			} else if pod := change.Object.Metadata; change.Type == "ADDED" && !c.slowKubelet.Load() {
				// The Pod may have gone.
				_, _ = c.request("PATCH /api/v1/namespaces/"+pod.Namespace+"/pods/"+pod.Name+"/status", `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)
			}
		}
	}()
}
