package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestForkdsQuickStart(t *testing.T) {
	t.Parallel()
	shared.exactly(t, 200, "GET /healthz", "", `{"ok":true}`)
	shared.want(t, 200, "GET /version", "", `"api":"v1"`)
	files := fmt.Sprintf(`"kernel":%q,"rootfs":%q`, shared.kernel, shared.python)
	shared.want(t, 400, "POST /v1/snapshots", `{"tag":"a/b",`+files+`}`, "tag")
	shared.want(t, 400, "POST /v1/snapshots", `{"tag":"py","boot_wait_secs":61,`+files+`}`, "boot_wait_secs")
	shared.want(t, 400, "POST /v1/snapshots", fmt.Sprintf(`{"tag":"py","kernel":%q,"rootfs":%q}`, shared.kernel, shared.python+".none"), "rootfs")
	shared.want(t, 400, "POST /v1/snapshots", fmt.Sprintf(`{"tag":"py","kernel":%q}`, shared.Root+"/token"), "kernel", "reads only in")
	shared.want(t, 201, "POST /v1/snapshots", `{"tag":"py","rw":true,"tap":"tap0","boot_wait_secs":10,`+files+`}`, `"tag":"py"`, `"status":"ready"`, `"bootable":true`)
	shared.want(t, 400, "POST /v1/snapshots", `{"tag":"py",`+files+`}`, "exists")

	id := create(t, `{"snapshot_tag":"py","per_child_netns":true,"prewarm":true,"memory_limit_mib":null}`)
	vm := "/v1/sandboxes/" + id
	shared.want(t, 200, "GET "+vm, "", `"snapshot_tag":"py"`, `"netns":null`, `"memory_limit_mib":null`, `"has_branched":false`)
	shared.exactly(t, 200, "POST "+vm+"/eval", `{"code":"x = 6; x * 7","timeout_secs":600}`, `{"result":"42","error":null,"exit_code":0}`)
	shared.want(t, 200, "POST "+vm+"/eval", `{"code":"x / 0"}`, `"result":null`, "ZeroDivisionError", `"exit_code":1`)
	shared.want(t, 200, "POST "+vm+"/ping", "", `"pong":true`, `"pid":1`, `"warmup_ready":true`, `"agent_lang"`, `"numpy_version"`)
	shared.want(t, 200, "POST "+vm+"/eval", `{"code":"while True: pass","timeout_secs":0.2}`, `"exit_code":124`)
	shared.want(t, 400, "POST "+vm+"/eval", `{}`, "code")
	shared.want(t, 200, "POST "+vm+"/exec", `{"args":["sh","-c","echo '<a>'; echo b >&2; exit 3"]}`, `{"stdout":"<a>\n","stderr":"b\n","exit_code":3`)
	shared.want(t, 200, "POST "+vm+"/exec", `{"args":["sleep","600"],"timeout_secs":0.2}`, `"exit_code":124`)
	shared.want(t, 400, "POST "+vm+"/exec", `{"args":[]}`, "args")
	shared.exactly(t, 204, "DELETE "+vm, "", "")
	shared.want(t, 404, "GET "+vm, "")
	shared.want(t, 400, "DELETE /v1/snapshots/py?cascade=true&force=true", "", "cascade")
	shared.want(t, 204, "DELETE /v1/snapshots/py?cascade=true", "")
}

func TestBranchesAndTheirSnapshots(t *testing.T) {
	t.Parallel()
	id := create(t, idleWorkload)
	vm := "/v1/sandboxes/" + id
	for _, bad := range []string{`{"mode":"full","diff":true}`, `{"mode":"live","live":true}`, `{"diff":true,"live":true}`, `{"mode":"fast"}`} {
		shared.want(t, 400, "POST "+vm+"/branch", bad)
	}
	shared.want(t, 201, "POST "+vm+"/branch", `{"tag":"one"}`, `"mode":"live"`, `"branched_from":"`+id+`"`, `"pause_ms"`, `"children":[]`)
	shared.want(t, 409, "POST "+vm+"/branch", `{"tag":"one"}`)
	shared.want(t, 201, "POST "+vm+"/branch", `{"tag":"two","diff":true,"parent_tag":"one"}`, `"mode":"diff"`, `"diff_physical_bytes"`)
	shared.want(t, 201, "POST "+vm+"/branch", `{"measure_diff":true}`, `"mode":"full"`, `"diff_ms"`)
	shared.want(t, 202, "POST "+vm+"/branch", `{"tag":"later","wait":false}`, `"status":"writing"`)
	shared.want(t, 200, "GET /v1/snapshots", "", `"tag":"one"`, `"tag":"later"`)
	shared.want(t, 200, "GET /v1/snapshots/two/info", "", `"parent_tag":"one"`, `"chain_depth":1`, `"ancestors":["one"]`)
	shared.want(t, 200, "GET /v1/snapshots/one/diff/two", "", `"disk":[]`)
	shared.want(t, 400, "POST /v1/snapshots/two/compact", `{"to":"two"}`)
	shared.want(t, 409, "POST /v1/snapshots/two/compact", `{"to":"one"}`)
	shared.want(t, 200, "POST /v1/snapshots/two/compact", `{"to":"flat"}`, `"branched_from":"compact:two"`)
	shared.exactly(t, 200, "POST /v1/verify", `{"tags":["flat"]}`, `{"ok":true,"damage":[]}`)
	shared.want(t, 200, "POST "+vm+"/rollback", `{"tag":"one"}`, `"tag":"one"`, `"has_branched":true`)

	children := decode[[]object](t, shared.want(t, 201, "POST /v1/sandboxes", `{"snapshot_tag":"flat","n":2,"labels":{"team":"a=b"}}`))
	for _, child := range children {
		removeLater(t, child["id"].(string))
	}
	if found := decode[[]object](t, shared.want(t, 200, "GET /v1/sandboxes?label=team=a=b", "")); len(found) != 2 || len(children) != 2 {
		t.Errorf("the label finds %v of %v", found, children)
	}
	shared.exactly(t, 200, "GET /v1/sandboxes?label=team=a", "", `[]`)
	shared.want(t, 201, "POST "+vm+"/suspend", `{"tag":"asleep"}`, `"suspended":true`)
	shared.want(t, 200, "GET /v1/history?kind=sandbox", "", `"end_reason":"suspended"`, `"final_tag":"asleep"`)
	if last := decode[[]object](t, shared.want(t, 200, "GET /v1/history?limit=1", "")); len(last) != 1 {
		t.Errorf("a limit of 1 gave %v", last)
	}
}

func TestWorkspaces(t *testing.T) {
	t.Parallel()
	shared.want(t, 201, "POST /v1/sandboxes/"+create(t, idleWorkload)+"/branch", `{"tag":"desk"}`)
	const request, ws = `{"name":"w","snapshot_tag":"desk"}`, "/v1/workspaces/w"
	shared.exactly(t, 200, "GET /v1/workspaces", "", `[]`)
	first := field(t, shared.want(t, 201, "POST /v1/workspaces", request, `"status":"running"`, `"source_snapshot_tag":"desk"`), "live_sandbox_id")
	shared.want(t, 409, "POST /v1/workspaces", request)
	shared.want(t, 400, "POST "+ws+"/resume", "")
	shared.want(t, 200, "POST "+ws+"/suspend", `{"diff":true}`, `"status":"suspended"`, `"current_state_tag":"ws-w-state"`)
	shared.want(t, 404, "GET /v1/sandboxes/"+first, "")
	shared.want(t, 400, "POST "+ws+"/suspend", "")
	second := field(t, shared.want(t, 200, "POST "+ws+"/resume", "", `"status":"running"`), "live_sandbox_id")
	shared.want(t, 200, "POST /v1/sandboxes/"+second+"/ping", "", `"pong":true`)
	shared.want(t, 200, "GET "+ws, "", second)
	shared.want(t, 204, "DELETE "+ws, "")
	shared.want(t, 404, "GET "+ws, "")
	shared.want(t, 404, "GET /v1/sandboxes/"+second, "")
}

func TestPoolsAndTheirMetrics(t *testing.T) {
	t.Parallel()
	const guest = `"workload":"idle","memory_bytes":83886080`
	shared.want(t, 201, "POST /v1/pools", `{"name":"p","warm":1,`+guest+`}`, `"name":"p"`)
	shared.want(t, 200, "GET /v1/pools/p?wait=true", "", `"ready":1`)
	id := create(t, `{`+guest+`}`)
	shared.want(t, 200, "GET /v1/sandboxes/"+id, "", `"origin":"pool"`)
	shared.want(t, 200, "GET /v1/pools", "", `"hits":1`)
	shared.want(t, 200, "POST /v1/sandboxes/"+id+"/exec", `{"args":["verify"]}`, `"exit_code":0`)
	shared.want(t, 201, "POST /v1/sandboxes/"+id+"/branch", "")
	shared.want(t, 200, "GET /v1/status", "", `"running":true`)

	text := shared.want(t, 200, "GET /metrics", "", "\nforkd_branches_in_flight ", "\nforkd_build_info{version=", `ramify_pool_sandboxes{pool="p",state="claimed"} 1`).body
	for _, name := range []string{
		"forkd_snapshots_total", "forkd_sandboxes_active", "sandboxes_created_total", "sandboxes_active", `pool_claims_total{result="hit"}`,
		"boot_duration_ms_count", "exec_latency_ms_count", "create_phase_duration_ms_count{phase=", "snapshot_take_phase_duration_ms_count{phase=",
		"ramify_sandboxes_active", "ramify_pause_duration_seconds_count",
	} {
		_, rest, found := strings.Cut(text, "\n"+name)
		if line, _, _ := strings.Cut(rest, "\n"); !found || strings.HasSuffix(line, " 0") {
			t.Errorf("%s is missing or zero", name)
		}
	}
	shared.want(t, 204, "DELETE /v1/pools/p", "")
	shared.want(t, 404, "GET /v1/pools/p", "")
}
