package v1

import "github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"

// routes is the route table. openapi.yaml describes each row.
func routes(cfg *Config) []httpapi.Route {
	daemon, vms, guests, stored, workspaces := daemonHandlers{cfg}, vmHandlers{cfg}, guestHandlers{cfg}, storeHandlers{cfg}, workspaceHandlers{cfg}
	on := httpapi.On
	return []httpapi.Route{
		on("GET /healthz", daemon.health, httpapi.Public, httpapi.Unlimited),
		on("GET /version", daemon.version),
		on("GET /metrics", daemon.metrics, httpapi.Unlimited),
		on("GET /v1/openapi.json", daemon.openAPI),
		on("GET /v1/status", daemon.status, httpapi.Unlimited),
		on("GET /v1/history", daemon.history),
		on("GET /v1/stats", daemon.stats),
		on("GET /v1/df", daemon.diskUsage),
		on("POST /v1/prune", httpapi.JSON(daemon.prune)),
		on("POST /v1/lease", httpapi.JSON(daemon.lease), httpapi.Stream),
		on("POST /v1/remove", httpapi.JSON(daemon.removeMany), httpapi.Unlimited),
		on("POST /v1/shutdown", httpapi.JSON(daemon.shutdown), httpapi.Unlimited),

		on("GET /v1/sandboxes", vms.listSandboxes, httpapi.Unlimited),
		on("POST /v1/sandboxes", vms.create),
		on("GET /v1/sandboxes/{id}", vms.getSandbox, httpapi.Unlimited),
		on("PATCH /v1/sandboxes/{id}", httpapi.JSON(vms.update)),
		on("DELETE /v1/sandboxes/{id}", vms.removeSandbox, httpapi.Unlimited),
		on("GET /v1/sandboxes/{id}/logs", guests.console, httpapi.Stream),
		on("GET /v1/sandboxes/{id}/output", guests.entrypointOutput, httpapi.Stream),
		on("GET /v1/sandboxes/{id}/dirty", vms.dirty, httpapi.Stream),
		on("POST /v1/sandboxes/{id}/branch", httpapi.JSON(vms.branch)),
		on("POST /v1/sandboxes/{id}/suspend", httpapi.JSON(vms.suspend)),
		on("POST /v1/sandboxes/{id}/start", httpapi.JSON(vms.start)),
		on("POST /v1/sandboxes/{id}/stop", httpapi.JSON(vms.stop)),
		on("POST /v1/sandboxes/{id}/restart", httpapi.JSON(vms.restart)),
		on("POST /v1/sandboxes/{id}/rename", httpapi.JSON(vms.rename)),
		on("POST /v1/sandboxes/{id}/rollback", httpapi.JSON(vms.rollback)),

		on("POST /v1/sandboxes/{id}/ping", httpapi.Drained(vms.ping)),
		on("POST /v1/sandboxes/{id}/exec", httpapi.JSON(guests.execCollected)),
		on("GET /v1/sandboxes/{id}/exec", guests.execStreamed, httpapi.Socket, httpapi.Audited),
		on("POST /v1/sandboxes/{id}/eval", httpapi.JSON(guests.eval)),
		on("POST /v1/sandboxes/{id}/entrypoint", httpapi.Drained(guests.startEntrypoint)),
		on("POST /v1/sandboxes/{id}/jobs", httpapi.JSON(guests.startJob)),
		on("GET /v1/sandboxes/{id}/jobs", guests.listJobs),
		on("GET /v1/sandboxes/{id}/jobs/{job}", guests.getJob),
		on("DELETE /v1/sandboxes/{id}/jobs/{job}", guests.killJob),
		on("GET /v1/sandboxes/{id}/jobs/{job}/output", guests.jobOutput, httpapi.Stream),
		on("GET /v1/sandboxes/{id}/file", guests.readFile, httpapi.Stream),
		on("PUT /v1/sandboxes/{id}/file", guests.writeFile, httpapi.Stream),
		on("GET /v1/sandboxes/{id}/archive", guests.readArchive, httpapi.Stream),
		on("PUT /v1/sandboxes/{id}/archive", guests.writeArchive, httpapi.Stream),
		on("GET /v1/sandboxes/{id}/dir", guests.listDir),
		on("GET /v1/sandboxes/{id}/tree", guests.listTree, httpapi.Stream),
		on("POST /v1/sandboxes/{id}/tree", guests.readTree, httpapi.Stream),
		on("PUT /v1/sandboxes/{id}/tree", guests.writeTree, httpapi.Stream),
		on("GET /v1/diff", guests.diffFiles, httpapi.Stream),
		on("GET /v1/patch", guests.patch, httpapi.Stream),

		on("GET /v1/snapshots", stored.listSnapshots),
		on("POST /v1/snapshots", httpapi.JSON(stored.makeSnapshot)),
		on("DELETE /v1/snapshots/{tag}", stored.removeSnapshot),
		on("GET /v1/snapshots/{tag}/info", stored.getSnapshot),
		on("POST /v1/snapshots/{tag}/compact", httpapi.JSON(stored.compact)),
		on("GET /v1/snapshots/{tag}/diff/{other}", stored.diff),
		on("GET /v1/snapshots/{tag}/parcel", stored.getParcel, httpapi.Audited),
		on("GET /v1/snapshots/{tag}/parts/{digest}", stored.readPart, httpapi.Stream),
		on("POST /v1/snapshots/{tag}/parts", httpapi.JSON(stored.readParts), httpapi.Stream),
		on("POST /v1/snapshots/{tag}/missing", stored.missingParts, httpapi.Stream),
		on("PUT /v1/snapshots/{tag}/parcel", stored.importParcel, httpapi.Stream),
		on("POST /v1/verify", httpapi.JSON(stored.verify)),

		on("GET /v1/images", stored.listImages),
		on("PUT /v1/images/{name}", stored.importImage, httpapi.Stream),
		on("DELETE /v1/images/{name}", stored.removeImage),

		on("GET /v1/pools", vms.listPools),
		on("POST /v1/pools", httpapi.JSON(vms.createPool)),
		on("GET /v1/pools/{name}", vms.getPool),
		on("DELETE /v1/pools/{name}", vms.removePool),

		on("GET /v1/secrets", daemon.listSecrets),
		on("PUT /v1/secrets/{name}", httpapi.JSON(daemon.setSecret)),
		on("DELETE /v1/secrets/{name}", daemon.removeSecret),

		on("GET /v1/workspaces", workspaces.listWorkspaces),
		on("POST /v1/workspaces", httpapi.JSON(workspaces.createWorkspace)),
		on("GET /v1/workspaces/{name}", workspaces.getWorkspace),
		on("DELETE /v1/workspaces/{name}", workspaces.removeWorkspace),
		on("POST /v1/workspaces/{name}/suspend", httpapi.Drained(workspaces.suspendWorkspace)),
		on("POST /v1/workspaces/{name}/resume", httpapi.Drained(workspaces.resumeWorkspace)),
	}
}
