openapi: 3.0.3
info:
  title: ramify
  version: v1
  description: >-
    Boot, branch and work in VMs. Sizes are in bytes, and a time's name ends in its unit. Unknown fields are ignored.
    The Unix socket needs no token. Where a route lists application/x-ndjson, a caller that accepts that type may get
    status 200 and one Event a line in the place of the plain response.
  license: {name: Apache-2.0}
security: [{bearer: []}]

paths:
  /healthz:
    get:
      operationId: health
      summary: Says that the daemon responds
      security: []
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        5XX: {$ref: "#/components/responses/ServerError"}
  /readyz:
    get:
      operationId: ready
      summary: Responds with 503 while the daemon is shutting down, and needs no token
      security: []
      responses:
        "200": {description: Ready, content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/events:
    get:
      operationId: follow
      summary: Sends a line for each change from now on, and ends if the caller falls 4,096 behind
      responses:
        "200": {description: The first line has the kind begin, content: {application/jsonl: {schema: {$ref: "#/components/schemas/Change"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /version:
    get:
      operationId: version
      summary: Gives the versions of the daemon and the API
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /metrics:
    get:
      operationId: metrics
      summary: Gives the metrics in the text format of Prometheus
      responses:
        "200": {description: OK, content: {text/plain: {schema: {type: string}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/openapi.json:
    get:
      operationId: openAPI
      summary: Gives this document
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/status:
    get:
      operationId: status
      summary: Describes the daemon
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/history:
    get:
      operationId: history
      summary: Lists sandboxes and snapshots present and past, newest first
      parameters:
        - {name: kind, in: query, description: Only this kind, schema: {type: string, enum: [sandbox, snapshot]}}
        - {name: live_only, in: query, description: Only what has not ended, schema: {type: boolean}}
        - {name: limit, in: query, description: At most this many; 0 is all, schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/HistoryEntry"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/stats:
    get:
      operationId: stats
      summary: Measures what sandboxes take of the host
      parameters:
        - {name: sandbox, in: query, description: A name or an id; the default is all that run, schema: {type: array, items: {type: string}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Stats"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/df:
    get:
      operationId: diskUsage
      summary: Tells what takes up the store
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/DiskUsage"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/prune:
    post:
      operationId: prune
      summary: Removes what is not in use
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PruneRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Removal"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/lease:
    post:
      operationId: lease
      summary: Responds until the caller goes away, and then removes the sandboxes and snapshots whose names begin with a prefix
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/LeaseRequest"}}}}
      responses:
        "200": {description: One line once the lease holds, content: {text/plain: {schema: {type: string}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/remove:
    post:
      operationId: removeSandboxes
      summary: Removes sandboxes by their labels or their state
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RemoveRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Removal"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/shutdown:
    post:
      operationId: shutdown
      summary: Suspends or discards the VMs, and ends the daemon
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ShutdownRequest"}}}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Shutdown"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes:
    get:
      operationId: listSandboxes
      summary: Lists the sandboxes, oldest first
      parameters:
        - {name: label, in: query, description: KEY=VALUE; all must match, schema: {type: array, items: {type: string}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    post:
      operationId: createSandboxes
      summary: Boots a VM, claims one from a pool, or resumes a snapshot
      requestBody:
        content:
          application/json: {schema: {$ref: "#/components/schemas/CreateRequest"}}
          multipart/form-data:
            schema:
              description: Boots a kernel of your own. The request comes first.
              type: object
              required: [request, kernel]
              properties:
                request: {$ref: "#/components/schemas/CreateRequest"}
                kernel: {type: string, format: binary}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        "201": {description: Made, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getSandbox
      summary: Describes a sandbox
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    patch:
      operationId: updateSandbox
      summary: Changes a sandbox's labels, ports, egress rules, secrets or deadline, wholly or not at all
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/UpdateRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteSandbox
      summary: Ends a sandbox at once
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/logs:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: logs
      summary: Streams the console
      parameters:
        - {$ref: "#/components/parameters/follow"}
        - {$ref: "#/components/parameters/tail"}
      responses:
        "200": {description: OK, content: {text/plain: {schema: {type: string}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/output:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: entrypointOutput
      summary: Streams the entry point's output, or responds with 404 if the VM has none
      parameters:
        - {$ref: "#/components/parameters/follow"}
        - {$ref: "#/components/parameters/tail"}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/dirty:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: dirty
      summary: Streams a trace of the pages that are written, in the format of docs/reference/formats.md
      parameters:
        - {name: interval_us, in: query, description: The time between samples, schema: {type: integer, minimum: 10000, maximum: 3600000000, default: 1000000}}
        - {name: duration_us, in: query, description: "When to end; 0 is with the sandbox", schema: {type: integer, minimum: 0, default: 0}}
        - {name: compare_bytes, in: query, description: "Room for copies of pages; 0 compares none", schema: {type: integer, minimum: 0, maximum: 268435456, default: 16777216}}
        - {name: estimate, in: query, description: Estimate the pause of each mode, schema: {type: boolean, default: true}}
      responses:
        "200": {description: OK, content: {application/jsonl: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/branch:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: branch
      summary: Takes a snapshot of a running sandbox, and starts children from it
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/BranchRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Branch"}}}}
        "202": {description: Taken but not yet stored, content: {application/json: {schema: {$ref: "#/components/schemas/Branch"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/suspend:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: suspend
      summary: Stores a sandbox under a tag; it stays listed as suspended
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/SuspendRequest"}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Branch"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/start:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: start
      summary: Resumes a suspended sandbox, or boots the disk of a stopped one
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/StartRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/stop:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: stop
      summary: Shuts a sandbox's guest down, and keeps its disk
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/StopRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/restart:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: restart
      summary: Stops a sandbox and starts it
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RestartRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/rename:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: renameSandbox
      summary: Gives a sandbox a name that no other has
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RenameRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/rollback:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: rollback
      summary: Puts a sandbox back to a snapshot
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RollbackRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Rollback"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/migrate:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: migrate
      summary: Moves a running sandbox to another daemon, or starts children of it there
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/MigrateRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Migration"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/access:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: allowAccess
      summary: Lets the holder of a token run commands, use files and read logs in this sandbox, by its whole id
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/AccessRequest"}}}}
      responses:
        "204": {description: Allowed}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/keep:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: keep
      summary: Lets a sandbox go on whose move has an unknown outcome
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/pulls:
    put:
      operationId: renewPull
      summary: Says how to reach the registry of a lazy pull, and responds once that has been reached
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PullRequest"}}}}
      responses:
        "200": {description: What is missing, content: {application/json: {schema: {$ref: "#/components/schemas/Pull"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/arrivals:
    post:
      operationId: expectArrival
      summary: Makes a grant with which another daemon can send one sandbox, within ten minutes
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ArrivalRequest"}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Arrival"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    get:
      operationId: arrive
      summary: Is called by that daemon alone, with the grant as its token
      responses:
        "101": {description: The connection has become one of ramify-migration/1}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/ping:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: ping
      summary: Waits for the guest to respond
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Pong"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/exec:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: exec
      summary: Runs a command and collects its output; a timeout is a 200 too
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ExecRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/ExecOutput"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    get:
      operationId: execStreamed
      summary: Runs a command over a WebSocket
      description: >-
        The caller sends an ExecRequest as a text message, and then any number of ExecControl. A binary message has one
        byte that names its stream, and up to 64 KiB of data: 0 is input, whose end is a message with no data, 1 is
        standard output, 2 is standard error, and 3 says that one message of input was taken. At most 16 should be
        outstanding. The daemon's last message is an ExecEnd as text, and the caller then closes the socket. Closing it
        earlier kills the command.
      security: [{bearer: []}, {query: []}]
      responses:
        "101": {description: The WebSocket is open}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/eval:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: eval
      summary: Evaluates Python in an interpreter that stays warm
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/EvalRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Evaluation"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/jobs:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: startJob
      summary: Starts a command in the background
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/JobRequest"}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    get:
      operationId: listJobs
      summary: Lists the jobs, oldest first
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Job"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/jobs/{job}:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/job_id"}]
    get:
      operationId: getJob
      summary: Describes a job
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: killJob
      summary: Kills a job and all that it started
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/jobs/{job}/output:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/job_id"}]
    get:
      operationId: jobOutput
      summary: Streams what a job has printed
      parameters:
        - {$ref: "#/components/parameters/follow"}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/file:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: readFile
      summary: Streams a regular file out of the guest
      parameters:
        - {$ref: "#/components/parameters/path"}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: writeFile
      summary: Creates or replaces a regular file, wholly or not at all
      parameters:
        - {$ref: "#/components/parameters/path"}
        - {$ref: "#/components/parameters/owner"}
        - {$ref: "#/components/parameters/parents"}
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/archive:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: readArchive
      summary: Streams a file or directory out of the guest as a tar archive
      parameters:
        - {$ref: "#/components/parameters/path"}
        - {name: sparse, in: query, description: "Leaves the holes of sparse files out, in GNU tar's PAX format 0.1", schema: {type: boolean, default: false}}
      responses:
        "200": {description: OK, content: {application/x-tar: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: writeArchive
      summary: Unpacks one file or directory inside path if that is a directory, and else as path
      parameters:
        - {$ref: "#/components/parameters/path"}
        - {$ref: "#/components/parameters/owner"}
        - {$ref: "#/components/parameters/parents"}
      requestBody: {content: {application/x-tar: {schema: {type: string, format: binary}}}}
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/dir:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: listDir
      summary: Lists a directory in the guest
      parameters:
        - {$ref: "#/components/parameters/path"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/DirEntry"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/tree:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: listTree
      summary: Streams a listing of all that lies below a directory, in its own file system
      description: >-
        Each entry is "MODE UID GID SIZE MODIFIED STAMP PATH" and a zero byte, and one more zero byte ends the stream.
        MODE is that of stat(2) in octal, 0 for a path that does not exist, and 160000 for a mount point. MODIFIED is in nanoseconds,
        and 0 in a listing. STAMP is a hexadecimal number that changes when a regular file does, or 0 if that cannot be told.
        A symbolic link's entry is followed by the SIZE bytes of its target.
      parameters:
        - {$ref: "#/components/parameters/path"}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    post:
      operationId: readTree
      summary: Streams an entry for each path in the body, and after that of a regular file its contents
      parameters:
        - {$ref: "#/components/parameters/path"}
        - {name: digests, in: query, description: Sends the 32 bytes of a file's SHA-256 in place of its contents, schema: {type: boolean, default: false}}
      requestBody: {description: "Paths below the directory, each with a zero byte after it", content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: writeTree
      summary: Makes the directory, applies a stream of entries with their contents, and streams the new files' entries
      description: An entry with the mode 0 removes a file, a link or an empty directory. No path leads through a link.
      parameters:
        - {$ref: "#/components/parameters/path"}
        - {$ref: "#/components/parameters/owner"}
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/sandboxes/{id}/entrypoint:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: startEntrypoint
      summary: Starts the entry point of a sandbox that was made with defer_entrypoint, if it has one
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/diff:
    get:
      operationId: diffFiles
      summary: Lists the files that differ between two sandboxes or snapshots
      parameters: [{$ref: "#/components/parameters/old"}, {$ref: "#/components/parameters/new"}, {$ref: "#/components/parameters/compared"}]
      responses:
        "200":
          description: OK
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [kind, path]
                  properties:
                    kind: {type: string, enum: [A, M, D]}
                    path: {type: string, description: "Ends in a slash for a directory. A name that is not plain text is in double quotes, with C's escapes"}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/patch:
    get:
      operationId: patch
      summary: Streams the same difference as git apply takes it, with paths that are relative to the directory
      parameters: [{$ref: "#/components/parameters/old"}, {$ref: "#/components/parameters/new"}, {$ref: "#/components/parameters/compared"}]
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots:
    get:
      operationId: listSnapshots
      summary: Lists the tags
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    post:
      operationId: makeSnapshot
      summary: Boots files of the host, and stores the guest as it first responds
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/SnapshotRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}:
    parameters: [{$ref: "#/components/parameters/tag"}]
    delete:
      operationId: deleteSnapshot
      summary: Removes a tag, which harms no other tag and no VM
      parameters:
        - {name: cascade, in: query, description: Has no effect; not with force, schema: {type: boolean}}
        - {name: force, in: query, description: Has no effect; not with cascade, schema: {type: boolean}}
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/info:
    parameters: [{$ref: "#/components/parameters/tag"}]
    get:
      operationId: getSnapshot
      summary: Describes a tag and its lineage
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/SnapshotDetail"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/compact:
    parameters: [{$ref: "#/components/parameters/tag"}]
    post:
      operationId: compact
      summary: Merges a snapshot's layers
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/CompactRequest"}}}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/diff/{other}:
    parameters: [{$ref: "#/components/parameters/tag"}, {$ref: "#/components/parameters/other"}]
    get:
      operationId: diff
      summary: Lists the ranges that were written between two related snapshots
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Diff"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/parcel:
    parameters: [{$ref: "#/components/parameters/tag"}]
    get:
      operationId: getParcel
      summary: Describes a snapshot for another daemon
      parameters: [{name: with_env, in: query, description: Gives the variables' values and not only their names, schema: {type: boolean, default: false}}]
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Parcel"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    put:
      operationId: importParcel
      summary: Verifies and tags an exported file, decompressed, less any parts that are not missing
      parameters: [{$ref: "#/components/parameters/replace"}, {$ref: "#/components/parameters/max_bytes"}, {$ref: "#/components/parameters/lazy_from"}]
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/parts:
    parameters: [{$ref: "#/components/parameters/tag"}]
    post:
      operationId: readParts
      summary: Streams the parts with these digests one after the other, uncompressed
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PartsRequest"}}}}
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/parts/{digest}:
    parameters: [{$ref: "#/components/parameters/tag"}, {name: digest, in: path, required: true, schema: {type: string}}]
    get:
      operationId: readPart
      summary: Streams one part of a snapshot's parcel, uncompressed
      responses:
        "200": {description: OK, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/snapshots/{tag}/missing:
    parameters: [{$ref: "#/components/parameters/tag"}]
    post:
      operationId: missingParts
      summary: Lists the digests of a parcel's parts that the store lacks, or refuses it as an import would
      parameters: [{$ref: "#/components/parameters/replace"}, {$ref: "#/components/parameters/max_bytes"}, {$ref: "#/components/parameters/lazy_from"}]
      requestBody:
        description: The start of an import up to the end of the manifest. From a description alone, every chunk counts as missing
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
          application/json: {schema: {$ref: "#/components/schemas/Parcel"}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {type: string}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/verify:
    post:
      operationId: verify
      summary: Checks every checksum of some tags, or of the store
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/VerifyRequest"}}}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Verification"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/images:
    get:
      operationId: listImages
      summary: Lists the images in the store
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Image"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/images/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    put:
      operationId: importImage
      summary: Makes an image from a tar archive, a saved container image or an ext4 file
      parameters: [{name: source, in: query, description: The digest of the manifest that it was pulled by, schema: {type: string}}]
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Image"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteImage
      summary: Removes an image; VMs and snapshots outlive it
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/secrets:
    get:
      operationId: listSecrets
      summary: Lists the secrets that sandboxes and snapshots have, without their values
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/StoredSecret"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/secrets/{name}:
    parameters: [{name: name, in: path, required: true, description: "A secret's id, or its name unless that stands for several values", schema: {type: string}}]
    put:
      operationId: setSecret
      summary: Replaces a secret's value for every sandbox and snapshot that has it, from the next request on
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/SecretRequest"}}}}
      responses:
        "204": {description: Replaced}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteSecret
      summary: Forgets a secret's value. Requests that need it fail until it is set again
      responses:
        "204": {description: Removed}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/pools:
    get:
      operationId: listPools
      summary: Lists the pools
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pool"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    post:
      operationId: createPool
      summary: Makes a pool, which then fills in the background
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PoolRequest"}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Pool"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/pools/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getPool
      summary: Describes a pool
      parameters:
        - {name: wait, in: query, description: "First waits until it is full, or fails to fill", schema: {type: boolean}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Pool"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deletePool
      summary: Removes a pool and its warm VMs
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/workspaces:
    get:
      operationId: listWorkspaces
      summary: Lists the workspaces
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Workspace"}}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    post:
      operationId: createWorkspace
      summary: Makes a workspace and starts its sandbox
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/WorkspaceRequest"}}}}
      responses:
        "201": {description: Made, content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/workspaces/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getWorkspace
      summary: Describes a workspace
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
    delete:
      operationId: deleteWorkspace
      summary: Removes a workspace, its sandbox and its state
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/workspaces/{name}/suspend:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: suspendWorkspace
      summary: Stores its sandbox as ws-NAME-state, and ends it
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}
  /v1/workspaces/{name}/resume:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: resumeWorkspace
      summary: Starts a sandbox from its state
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Workspace"}}}}
        4XX: {$ref: "#/components/responses/ClientError"}
        5XX: {$ref: "#/components/responses/ServerError"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    query: {type: apiKey, in: query, name: token}
  parameters:
    owner: {name: owner, in: query, description: "USER[:GROUP] for the files; without it, new ones go to the image's user", schema: {type: string}}
    parents: {name: parents, in: query, description: Makes the directories that lead to path, schema: {type: boolean, default: false}}
    old: {name: old, in: query, description: "As new. Without it, the snapshot or image that the sandbox in new started from", schema: {type: string}}
    new: {name: new, in: query, required: true, description: "A sandbox, or else a tag; tag:NAME is always a tag", schema: {type: string}}
    compared: {name: path, in: query, description: The directory to compare; / by default, schema: {type: string}}
    replace: {name: replace, in: query, description: Takes the place of a snapshot with this tag, schema: {type: boolean}}
    lazy_from: {name: lazy_from, in: query, description: "The snapshot's reference in a registry, by digest. Only its memory is then needed", schema: {type: string}}
    max_bytes: {name: max_bytes, in: query, description: Bounds the sum of the parts; 64 GiB by default, schema: {type: integer, format: int64}}
    id: {name: id, in: path, required: true, description: "A sandbox's id, its name, or a unique prefix of its id", schema: {type: string}}
    job_id: {name: job, in: path, required: true, schema: {type: string}}
    tag: {name: tag, in: path, required: true, schema: {type: string}}
    other: {name: other, in: path, required: true, schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    path: {name: path, in: query, required: true, description: A path in the guest, schema: {type: string}}
    tail: {name: tail, in: query, description: Begins with so many of the last lines, schema: {type: integer, minimum: 0}}
    follow: {name: follow, in: query, description: Goes on until there can be no more, schema: {type: boolean}}
  responses:
    ClientError:
      description: >-
        400 names the bad field; 401 is a missing or wrong token; 403 a foreign Host or Origin; 404 an unknown name;
        408 a body that came too slowly; 409 a name in use or a wrong state; 413 a body that is too large.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    ServerError:
      description: 502 is a malformed response from a guest; 503 is a limit that was reached or a daemon that is shutting down; 504 is a guest that does not respond.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Events:
      description: Progress, and last the status and the body of the response
      content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}
  schemas:
    Branch:
      allOf: [{$ref: "#/components/schemas/Snapshot"}]
      type: object
      required: [mode, verified, pause_ms, pause_us, throttled_us, capture_us, total_us, phases, rounds, children,
        sandboxes]
      properties:
        mode: {type: string, enum: [live, diff, full]}
        verified: {type: boolean}
        pause_ms: {type: integer, format: int64}
        pause_us: {type: integer, format: int64}
        throttled_us: {type: integer, format: int64}
        capture_us: {type: integer, format: int64}
        total_us: {type: integer, format: int64}
        phases: {type: array, items: {$ref: "#/components/schemas/Phase"}}
        diff_ms: {type: integer, format: int64}
        diff_physical_bytes: {type: integer, format: int64}
        diff_logical_bytes: {type: integer, format: int64}
        rounds: {type: array, items: {type: integer}, description: The pages that each round of copying took}
        children: {type: array, items: {type: string}, description: The ids of the sandboxes that started}
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
    BranchRequest:
      type: object
      properties:
        "n": {type: integer, minimum: 0, maximum: 1000, description: How many to start}
        tag: {type: string, description: "Makes the snapshot durable; with neither this nor n, one is made up"}
        mode: {type: string, enum: [live, diff, full]}
        replace: {type: boolean, description: "Takes the place of a snapshot that has the tag, once the new one is stored. It excludes n and a false wait"}
        verify: {type: boolean, description: Compares the snapshot with the paused VM}
        wait: {type: boolean, nullable: true, description: "If false, responds 202 before the snapshot is stored"}
        name: {type: string, description: For the children}
        labels: {type: object, additionalProperties: {type: string}}
        env: {type: array, items: {type: string}, description: KEY=VALUE pairs}
        ttl_secs: {type: number, description: Removes the VM after this long}
        idle_secs: {type: number, description: Suspends the VM once it has gone unused for this long}
        memory_limit_mib: {type: integer, format: int64, nullable: true, description: Kills the VM once it takes more of the host's memory. Needs a delegated cgroup; 0 lifts an inherited limit}
        cpu_limit: {type: number, nullable: true, description: How many of the host's CPUs the VM may keep busy. Likewise}
        rate_limit: {$ref: "#/components/schemas/RateLimit"}
        partial: {type: boolean, description: Keeps the VMs that started even if others did not}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}, description: Each takes the place of one that has its name}
        publish: {type: array, items: {type: string}, description: "TCP ports to publish, each as [[ADDRESS:]HOST:]GUEST"}
        disk_only: {type: boolean, description: "Keeps the files but not the memory, so that whatever starts from the snapshot boots"}
        diff: {type: boolean, description: An older way to give mode}
        live: {type: boolean, description: An older way to give mode}
        measure_diff: {type: boolean, description: "Takes a full snapshot, and reports the cost of a diff"}
        parent_tag: {type: string, description: "Must exist, and has no effect"}
        folders: {type: array, items: {$ref: "#/components/schemas/Folder"}}
    Build:
      type: object
      required: [version, api]
      properties:
        version: {type: string}
        api: {type: string}
    CompactRequest:
      type: object
      properties:
        to: {type: string, description: The copy's tag; with none it is done in place}
    CreateRequest:
      type: object
      properties:
        snapshot_tag: {type: string, description: Resumes this; with none it boots}
        "n": {type: integer, nullable: true, minimum: 1, maximum: 1000, description: How many to start}
        name: {type: string, description: "Several are named NAME-1, NAME-2 and so on"}
        image: {type: string, description: "By default the setting default-image, or else busybox"}
        workload: {type: string, description: Runs the workload guest in the place of Linux}
        memory_bytes: {type: integer, format: int64, nullable: true}
        disk_bytes: {type: integer, format: int64, nullable: true}
        cpus: {type: integer, nullable: true}
        tracker: {type: string, description: "How written pages are found: bitmap, manual, adaptive, ring, uffd or compare"}
        cpu: {type: string, description: "host, x86-64-v2, x86-64-v3 or x86-64-v4"}
        cold: {type: boolean, description: "Uses neither a pool nor a template; with snapshot_tag it boots that snapshot's disk, and takes sizes"}
        no_entrypoint: {type: boolean, description: Does not start a container image's entry point}
        defer_entrypoint: {type: boolean, description: "Leaves the entry point to a later request, so that files can be copied in first"}
        command: {type: array, items: {type: string}, description: Takes the place of the image's command}
        volatile: {type: boolean, description: Keeps no durable disk}
        labels: {type: object, additionalProperties: {type: string}}
        env: {type: array, items: {type: string}, description: KEY=VALUE pairs}
        ttl_secs: {type: number, description: Removes the VM after this long}
        idle_secs: {type: number, description: Suspends the VM once it has gone unused for this long}
        partial: {type: boolean, description: Keeps the VMs that started even if others did not}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}, description: Each takes the place of one that has its name}
        publish: {type: array, items: {type: string}, description: "TCP ports to publish, each as [[ADDRESS:]HOST:]GUEST"}
        memory_limit_mib: {type: integer, format: int64, nullable: true, description: Kills the VM once it takes more of the host's memory. Needs a delegated cgroup; 0 lifts an inherited limit}
        cpu_limit: {type: number, nullable: true, description: How many of the host's CPUs the VM may keep busy. Likewise}
        rate_limit: {$ref: "#/components/schemas/RateLimit"}
        folders: {type: array, items: {$ref: "#/components/schemas/Folder"}}
    Damage:
      type: object
      required: [file, tags, images, message]
      properties:
        file: {type: string}
        tags: {type: array, items: {type: string}}
        images: {type: array, items: {type: string}}
        message: {type: string}
    Diff:
      type: object
      required: [memory, disk, memory_bytes, disk_bytes]
      properties:
        memory: {type: array, items: {$ref: "#/components/schemas/Range"}}
        disk: {type: array, items: {$ref: "#/components/schemas/Range"}}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
    DirEntry:
      type: object
      required: [name, is_dir, is_symlink, size, mode, mtime_unix]
      properties:
        name: {type: string}
        is_dir: {type: boolean}
        is_symlink: {type: boolean}
        size: {type: integer, format: int64}
        mode: {type: integer, description: As chmod(2) takes it}
        mtime_unix: {type: integer, format: int64}
    DiskUsage:
      type: object
      required: [kinds, total_bytes, other_bytes, free_bytes]
      properties:
        kinds: {type: array, items: {$ref: "#/components/schemas/KindUsage"}, description: A shared file counts for the first kind that has it}
        total_bytes: {type: integer, format: int64, description: The size of the store}
        other_bytes: {type: integer, format: int64, description: The part that belongs to no kind}
        free_bytes: {type: integer, format: int64, description: What is left of the store's file system}
    Egress:
      type: object
      description: What a guest may connect to. In a request the rules add to the inherited ones, and net drops the inherited allow rules.
      properties:
        net: {type: string, enum: [public, none], description: What it reaches without a rule}
        allow: {type: array, items: {type: string}, description: "Rules such as example.com:443, *.example.com, 10.0.0.0/8 or host:5432"}
        deny: {type: array, items: {type: string}, description: These win over the allow rules}
    Error:
      type: object
      required: [error, code]
      properties:
        error: {type: string, description: "For people; its words may change"}
        code:
          type: string
          description: >-
            For programs; later releases may add more. `invalid` (400), `unauthorized` (401), `forbidden` (403), `not_found` (404),
            `no_route` (404 or 405), `request_timeout` (408), `conflict` (409), `name_taken` (409), `too_large` (413),
            `internal` (500), `guest_error` (502), `unavailable` (503) or `guest_timeout` (504).
    EvalRequest:
      type: object
      required: [code]
      properties:
        code: {type: string, description: "An expression, which statements may precede"}
        timeout_secs: {type: number, minimum: 0, description: 30 by default}
    Evaluation:
      type: object
      required: [result, error, exit_code]
      properties:
        result: {type: string, nullable: true, description: The value's repr}
        error: {type: string, nullable: true}
        exit_code: {type: integer}
    Event:
      type: object
      properties:
        progress: {$ref: "#/components/schemas/Progress"}
        status: {type: integer}
        body: {oneOf: [{type: object}, {type: array, items: {type: object}}], description: What the plain response would have held}
    Exit:
      type: object
      required: [exit_code, timed_out]
      properties:
        exit_code: {type: integer}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: The guest's kernel killed it for its memory}
    ExecControl:
      type: object
      properties:
        resize: {$ref: "#/components/schemas/WindowSize"}
        signal: {type: integer, minimum: 1, maximum: 64}
    ExecEnd:
      type: object
      required: [exit_code, timed_out]
      properties:
        exit_code: {type: integer}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: The guest's kernel killed it for its memory}
        error: {type: string, description: "If set, the command's fate is unknown"}
        status: {type: integer}
        code: {type: string, description: As in Error}
    ExecOutput:
      type: object
      required: [stdout, stderr, exit_code, timed_out]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        exit_code: {type: integer, description: "124 after a timeout, 126 if it cannot run, 127 if not found, 128+N after signal N"}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: The guest's kernel killed it for its memory}
        truncated: {type: boolean, description: Some output was dropped}
    ExecRequest:
      type: object
      required: [args]
      properties:
        args: {type: array, items: {type: string}, nullable: true, description: Run with no shell}
        env: {type: array, items: {type: string}, description: KEY=VALUE pairs}
        dir: {type: string}
        user: {type: string, description: "USER[:GROUP]; the image's by default"}
        entrypoint: {type: boolean, description: "Puts the image's entry point before args, which may then be empty"}
        timeout_secs: {type: number, minimum: 0, description: 30 by default in a POST; no limit on a WebSocket}
        stdin: {type: boolean, description: Input follows on the WebSocket}
        terminal: {$ref: "#/components/schemas/WindowSize"}
        remove: {type: boolean, description: Removes the VM when the command ends}
    Folder:
      type: object
      description: A directory of the daemon's machine that is mounted in a guest. It takes the place of an inherited one at the same path
      required: [dir, path]
      properties:
        dir: {type: string, description: "Absolute. Over TCP, it must lie in a directory that was given with --allow-path"}
        path: {type: string, description: Where the guest has it}
        read_only: {type: boolean}
    Health:
      type: object
      required: [ok]
      properties:
        ok: {type: boolean}
    HistoryEntry:
      type: object
      required: [kind, id, name, memory_bytes, cpus, created_at_unix]
      properties:
        kind: {type: string, enum: [sandbox, snapshot]}
        id: {type: string}
        name: {type: string}
        named: {type: boolean}
        labels: {type: object, additionalProperties: {type: string}}
        image: {type: string}
        workload: {type: string}
        memory_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        origin: {type: string}
        pool: {type: string}
        branched_from: {type: string}
        snapshot_tag: {type: string}
        parent: {type: string}
        created_at_unix: {type: integer, format: int64}
        ended_at_unix: {type: integer, format: int64}
        end_reason: {type: string}
        end_detail: {type: string}
        final_tag: {type: string, description: Holds a sandbox that was suspended}
    Image:
      type: object
      required: [name, digest, size_bytes, created_at_unix, built_in]
      properties:
        name: {type: string}
        digest: {type: string}
        size_bytes: {type: integer, format: int64}
        created_at_unix: {type: integer, format: int64}
        built_in: {type: boolean}
        source: {type: string, description: The digest of the manifest that it was pulled by}
    Item:
      type: object
      required: [kind, id, name, bytes]
      properties:
        kind: {type: string, enum: [image, template, snapshot, running_vm, suspended_vm, stopped_vm]}
        id: {type: string}
        name: {type: string}
        bytes: {type: integer, format: int64, description: "The space that it frees, after the items before it"}
        error: {type: string}
    Job:
      type: object
      required: [id, args, started_at_unix, running, exit_code, timed_out]
      properties:
        id: {type: string}
        args: {type: array, items: {type: string}, description: Run with no shell}
        started_at_unix: {type: integer, format: int64}
        running: {type: boolean}
        exit_code: {type: integer, nullable: true, description: Null while it runs}
        timed_out: {type: boolean}
        out_of_memory: {type: boolean, description: The guest's kernel killed it for its memory}
    JobRequest:
      type: object
      required: [args]
      properties:
        args: {type: array, items: {type: string}, minItems: 1, description: Run with no shell}
        env: {type: array, items: {type: string}, description: KEY=VALUE pairs}
        dir: {type: string}
        user: {type: string, description: "USER[:GROUP]; the image's by default"}
        timeout_secs: {type: number, minimum: 0, description: No limit by default}
    KindUsage:
      type: object
      required: [kind, count, bytes, unused, reclaimable_bytes]
      properties:
        kind: {type: string, enum: [image, template, snapshot, running_vm, suspended_vm, stopped_vm]}
        count: {type: integer}
        bytes: {type: integer, format: int64}
        unused: {type: integer, description: How many a prune of this kind would remove}
        reclaimable_bytes: {type: integer, format: int64, description: What that would free}
    Parcel:
      type: object
      required: [version, tag, traits, parts]
      properties:
        version: {type: integer}
        tag: {type: string}
        traits: {$ref: "#/components/schemas/Traits"}
        parts: {type: array, items: {$ref: "#/components/schemas/Part"}, description: The manifest and then the chunks}
    Part:
      type: object
      required: [digest, bytes]
      properties:
        digest: {type: string, description: SHA-256 in hexadecimal}
        bytes: {type: integer, format: int64}
        checksum: {type: string}
    PartsRequest:
      type: object
      required: [digests]
      properties:
        digests: {type: array, items: {type: string}}
    Phase:
      type: object
      required: [name, us]
      properties:
        name: {type: string}
        us: {type: integer, format: int64}
    Pong:
      type: object
      required: [pong, pid, agent_lang, warmup_ready, numpy_version]
      properties:
        pong: {type: boolean}
        pid: {type: integer}
        agent_lang: {type: string}
        warmup_ready: {type: boolean}
        numpy_version: {type: string}
    Pool:
      type: object
      required: [name, warm, max, created_at_unix, memory_bytes, disk_bytes, cpus, ready, claimed, queued, hits, misses,
        failures, pids]
      properties:
        name: {type: string}
        warm: {type: integer, description: How many VMs are kept ready}
        max: {type: integer, description: 0 is no limit}
        created_at_unix: {type: integer, format: int64}
        snapshot_tag: {type: string}
        image: {type: string}
        workload: {type: string}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        ready: {type: integer}
        claimed: {type: integer}
        queued: {type: integer}
        hits: {type: integer, format: int64}
        misses: {type: integer, format: int64}
        failures: {type: integer, format: int64}
        error: {type: string}
        pids: {type: array, items: {type: integer}}
    PoolRequest:
      type: object
      required: [name, warm]
      properties:
        name: {type: string}
        warm: {type: integer, description: How many VMs are kept ready}
        max: {type: integer, nullable: true, description: How many may be claimed at once}
        snapshot_tag: {type: string}
        image: {type: string}
        workload: {type: string}
        memory_bytes: {type: integer, format: int64, nullable: true}
        disk_bytes: {type: integer, format: int64, nullable: true}
        cpus: {type: integer, nullable: true}
    Port:
      type: object
      required: [host, guest]
      properties:
        host: {type: string, description: "An address and a port, such as 127.0.0.1:8080"}
        guest: {type: integer}
    Progress:
      type: object
      required: [text]
      properties:
        text: {type: string}
        done: {type: integer, format: int64}
        total: {type: integer, format: int64}
    PruneRequest:
      type: object
      description: Unused templates always go, and each other kind only if it is asked for. Nothing goes that a sandbox or a pool needs.
      properties:
        dry_run: {type: boolean, description: "Removes nothing, and responds with what would go"}
        stopped: {type: boolean}
        suspended: {type: boolean}
        snapshots: {type: boolean}
        images: {type: boolean}
        only: {type: array, items: {type: string}, description: "Ids from a dry run; if this is present, nothing else is removed"}
    Range:
      type: object
      required: [offset, length]
      properties:
        offset: {type: integer, format: int64}
        length: {type: integer, format: int64}
    Removal:
      type: object
      required: [removed, failed, kept, freed_bytes]
      properties:
        removed: {type: array, items: {$ref: "#/components/schemas/Item"}}
        failed: {type: array, items: {$ref: "#/components/schemas/Item"}, description: What should have gone and has not}
        kept: {type: integer, description: How many suspended and stopped sandboxes were not asked for}
        freed_bytes: {type: integer, format: int64}
    LeaseRequest:
      type: object
      required: [prefix]
      properties:
        prefix: {type: string, minLength: 12}
    RemoveRequest:
      type: object
      description: It needs all or labels.
      properties:
        labels: {type: object, additionalProperties: {type: string}, description: "Selects the sandboxes that have all of these, in any state unless all is set"}
        all: {type: boolean, description: Selects the running sandboxes}
        stopped: {type: boolean, description: "With all, selects the stopped ones too"}
        suspended: {type: boolean, description: "With all, selects the suspended ones too"}
    RateLimit:
      type: object
      description: >-
        Bounds a guest's disk, what it sends and what it receives, each by itself. Children inherit it. In a request it
        replaces the whole of an earlier limit, so an empty one lifts that.
      properties:
        bandwidth_bytes_per_sec: {type: integer, format: int64, description: 0 sets no bound}
        ops_per_sec: {type: integer, format: int64, description: Disk requests or network frames. 0 sets no bound}
    RenameRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
    Rollback:
      allOf: [{$ref: "#/components/schemas/Sandbox"}]
      type: object
      required: [tag]
      properties:
        tag: {type: string}
    ArrivalRequest:
      type: object
      properties:
        branch: {$ref: "#/components/schemas/BranchRequest"}
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}, description: They take the place of those of a sandbox that moves}
    Change:
      type: object
      required: [kind]
      properties:
        kind: {type: string, description: "As in the audit log, such as sandbox.created"}
        id: {type: string}
        name: {type: string}
    AccessRequest:
      type: object
      required: [token_sha256, ttl_secs]
      properties:
        token_sha256: {type: string, description: In hexadecimal}
        ttl_secs: {type: number, format: double, description: Up to 3600}
    Pull:
      type: object
      required: [reference, missing_bytes]
      properties:
        reference: {type: string}
        missing_bytes: {type: integer, format: int64}
        stalled: {type: string, description: "Why nothing arrives, and what to do"}
    PullRequest:
      type: object
      required: [reference]
      properties:
        reference: {type: string, description: By digest}
        token: {type: string, description: A bearer token for pulling from the repository}
        username: {type: string, description: For a registry that has no tokens}
        password: {type: string}
        ca: {type: string, description: "The certificates to trust in place of the host's, in PEM form"}
        proxy: {type: string}
        insecure: {type: array, items: {type: string}, description: Hosts that may use plain HTTP}
    Arrival:
      type: object
      required: [grant]
      properties:
        grant: {type: string}
    MigrateRequest:
      type: object
      required: [url, grant]
      properties:
        url: {type: string, description: "The other daemon's, with https unless it is on loopback"}
        grant: {type: string}
        ca: {type: string, description: "The certificates to trust in place of the system's, in PEM form"}
        branch: {type: boolean, description: The grant is for children}
    Migration:
      type: object
      required: [ids, rounds, downtime_us, throttled_us, total_us]
      properties:
        ids: {type: array, items: {type: string}, description: What now runs on the other daemon}
        rounds: {type: array, items: {type: integer, format: int64}, description: The bytes that were sent for each snapshot}
        downtime_us: {type: integer, format: int64, description: From the pause until the moved sandbox has responded}
        unreachable_us: {type: integer, format: int64, description: From the pause until a moved sandbox has its network and its ports}
        throttled_us: {type: integer, format: int64}
        total_us: {type: integer, format: int64}
    RollbackRequest:
      type: object
      required: [tag]
      properties:
        tag: {type: string}
    Sandbox:
      type: object
      required: [id, name, state, pid, created_at_unix, memory_bytes, disk_bytes, cpus, origin, snapshot_tag, ready_us,
        has_branched, branch_count, memory_limit_mib, netns, guest_addr, last_branch_memory_path]
      properties:
        id: {type: string}
        name: {type: string, description: "The id, unless a name was given; it is the hostname"}
        named: {type: boolean}
        state: {type: string, enum: [running, suspended, stopped, exited, panicked, dead, failed], description: "A sandbox that has exited, panicked or died is stopped too"}
        interrupted: {type: boolean, description: A shutdown or a crash is why it is not running}
        pull: {$ref: "#/components/schemas/Pull"}
        moving_to: {type: string, description: "The URL of a daemon that may have it, while it holds still here"}
        suspended_to: {type: string, description: The tag that holds it while it is suspended}
        reason: {type: string, description: Why it ended or failed}
        command: {type: array, items: {type: string}, description: What was given in place of the image's entry point}
        entrypoint_exit: {$ref: "#/components/schemas/Exit"}
        pid: {type: integer, description: "The worker's, or 0 once the VM has ended"}
        created_at_unix: {type: integer, format: int64}
        image: {type: string}
        workload: {type: string}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        tracker: {type: string}
        cpu: {type: string, description: "The baseline, if there is one"}
        origin: {type: string, enum: [cold, template, resume, branch, pool]}
        snapshot_tag: {type: string}
        branched_from: {type: string}
        ready_us: {type: integer, format: int64, description: From the request to the first response}
        has_branched: {type: boolean}
        branch_count: {type: integer}
        pool: {type: string, description: The pool that it counts against}
        labels: {type: object, additionalProperties: {type: string}}
        expires_at_unix: {type: integer, format: int64}
        idle_secs: {type: number, description: Suspends the VM once it has gone unused for this long}
        memory_limit_mib: {type: integer, format: int64, nullable: true}
        cpu_limit: {type: number}
        rate_limit: {$ref: "#/components/schemas/RateLimit"}
        phases: {type: array, items: {$ref: "#/components/schemas/Phase"}, description: Only in the response that made it; they add up to total_us}
        total_us: {type: integer, format: int64}
        netns: {type: string, nullable: true}
        guest_addr: {type: string, description: Its address within its own network}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}, description: Without their values}
        ports: {type: array, items: {$ref: "#/components/schemas/Port"}}
        last_branch_memory_path: {type: string, nullable: true}
        folders: {type: array, items: {$ref: "#/components/schemas/Folder"}}
    Secret:
      type: object
      description: A value that a sandbox may send to some hosts in the headers of HTTPS requests, and never sees
      required: [name, hosts]
      properties:
        name: {type: string, description: The variable in which commands get a placeholder}
        hosts: {type: array, items: {type: string}, description: "Such as api.example.com, *.example.com:443, 192.0.2.1 or host:8443"}
        header: {type: string, description: "If given, every request to those hosts gets this header with the value, and commands get no placeholder"}
        value: {type: string, description: "Needed in a request, and never in a response"}
        id: {type: string, description: Chosen by the daemon. Sandboxes that inherit a secret have the same one}
    SecretRequest:
      type: object
      required: [value]
      properties:
        value: {type: string}
    StoredSecret:
      type: object
      required: [id, name, hosts, sandboxes, snapshots]
      properties:
        id: {type: string}
        name: {type: string}
        hosts: {type: array, items: {type: string}}
        sandboxes: {type: integer, description: How many have it}
        snapshots: {type: integer, description: How many have it}
    Shutdown:
      type: object
      required: [suspended, discarded]
      properties:
        suspended: {type: array, items: {$ref: "#/components/schemas/Suspension"}}
        discarded: {type: array, items: {type: string}}
    ShutdownRequest:
      type: object
      properties:
        discard: {type: boolean, description: Removes the VMs instead of suspending them}
    Snapshot:
      type: object
      required: [tag, snapshot_id, dir, created_at_unix, status, bootable, suspended, memory_bytes, disk_bytes, cpus,
        dirty_pages, dirty_blocks, layers, stored_bytes, own_bytes]
      properties:
        tag: {type: string}
        snapshot_id: {type: string}
        dir: {type: string}
        created_at_unix: {type: integer, format: int64}
        status: {type: string, enum: [ready, writing, pulling, failed]}
        reference: {type: string, description: "Where it was pulled from lazily, by digest"}
        pull: {$ref: "#/components/schemas/Pull"}
        bootable: {type: boolean}
        warning: {type: string}
        branched_from: {type: string}
        source_name: {type: string}
        suspended: {type: boolean}
        source_named: {type: boolean}
        source_tag: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        parent_tag: {type: string, description: The nearest ancestor that has a tag}
        retired_at_unix: {type: integer, format: int64}
        image: {type: string}
        workload: {type: string}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        cpu: {type: string, description: "The baseline, if there is one"}
        dirty_pages: {type: integer}
        dirty_blocks: {type: integer}
        layers: {type: integer}
        stored_bytes: {type: integer, format: int64, description: All that it reaches}
        own_bytes: {type: integer, format: int64, description: The disk space of what no other tag reaches}
    SnapshotDetail:
      allOf: [{$ref: "#/components/schemas/Snapshot"}]
      type: object
      required: [memory_logical_bytes, memory_physical_bytes, vmstate_bytes, chain_depth, ancestors, dependents]
      properties:
        memory_logical_bytes: {type: integer, format: int64}
        memory_physical_bytes: {type: integer, format: int64}
        vmstate_bytes: {type: integer}
        parent_content_hash: {type: string}
        chain_depth: {type: integer}
        ancestors: {type: array, items: {type: string}, description: Root first}
        dependents: {type: array, items: {type: string}}
    SnapshotRequest:
      type: object
      required: [tag, kernel, rootfs]
      properties:
        tag: {type: string}
        kernel: {type: string, description: "A path on the host, in a directory that the daemon allows"}
        rootfs: {type: string, description: Likewise}
        boot_wait_secs: {type: number, minimum: 0, maximum: 60, description: "Has no effect, as the guest says when it is ready"}
    Protection:
      type: object
      required: [name, in_force, detail]
      properties:
        name: {type: string, description: 'seccomp, landlock, privileges, rlimits or cgroup'}
        in_force: {type: boolean}
        detail: {type: string}
        remedy: {type: string}
    Stats:
      type: object
      required: [id, name, state, cpu_percent, cpu_us, memory_bytes, host_memory_bytes, private_memory_bytes, own_disk_bytes]
      properties:
        id: {type: string}
        name: {type: string}
        state: {type: string}
        cpu_percent: {type: number, description: Over a quarter of a second; 100 for each busy CPU of the host}
        cpu_us: {type: integer, format: int64, description: Since the sandbox last started}
        memory_bytes: {type: integer, format: int64, description: The guest's size}
        host_memory_bytes: {type: integer, format: int64, description: Each shared page is divided among its users}
        private_memory_bytes: {type: integer, format: int64, description: The part that nothing shares}
        own_disk_bytes: {type: integer, format: int64, description: The space in the store that only its disk takes}
    Status:
      type: object
      required: [running, version, pid, home, snapshot_root, host, host_reason, runs_linux, uptime_secs, protections, sandboxes,
        running_sandboxes, spare_workers, snapshots, images, max_sandboxes, pools, warm_sandboxes, goroutines, descriptors,
        workers, files, unstored_bytes, unstored_budget_bytes, memory_available_bytes, memory_reserve_bytes]
      properties:
        running: {type: boolean}
        version: {type: string}
        pid: {type: integer}
        home: {type: string}
        snapshot_root: {type: string}
        host: {type: string, enum: [kvm, emulated]}
        host_reason: {type: string}
        runs_linux: {type: boolean}
        cpu_vendor: {type: string}
        cpu_features: {type: string, description: Equal for hosts that show the same features to a guest with no baseline}
        cpu_baselines: {type: array, items: {type: string}, description: Those that a guest can have here}
        protections: {type: array, items: {$ref: '#/components/schemas/Protection'}}
        warnings: {type: array, items: {type: string}, description: 'What is missing, stray or damaged in the home and the store'}
        uptime_secs: {type: integer, format: int64}
        listen: {type: string, description: The URL of the API on TCP}
        e2b: {type: string, description: "The URL of E2B's API"}
        sandboxes: {type: integer}
        running_sandboxes: {type: integer}
        spare_workers: {type: integer}
        snapshots: {type: integer}
        images: {type: integer}
        max_sandboxes: {type: integer}
        pools: {type: integer}
        warm_sandboxes: {type: integer}
        goroutines: {type: integer}
        descriptors: {type: integer}
        workers: {type: integer}
        files: {type: integer}
        unstored_bytes: {type: integer, format: int64}
        unstored_budget_bytes: {type: integer, format: int64}
        memory_available_bytes: {type: integer, format: int64}
        memory_reserve_bytes: {type: integer, format: int64}
    StartRequest:
      type: object
      properties:
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        folders: {type: array, items: {$ref: "#/components/schemas/Folder"}}
    StopRequest:
      type: object
      properties:
        timeout_secs: {type: number, description: "How long the entry point has after its stop signal, 10 by default"}
    RestartRequest:
      type: object
      properties:
        timeout_secs: {type: number, description: "How long the entry point has after its stop signal, 10 by default"}
        memory_bytes: {type: integer, format: int64}
        disk_bytes: {type: integer, format: int64}
        cpus: {type: integer}
        folders: {type: array, items: {$ref: "#/components/schemas/Folder"}}
    SuspendRequest:
      type: object
      properties:
        tag: {type: string, description: The VM's name by default}
        labels: {type: object, additionalProperties: {type: string}}
    Suspension:
      type: object
      required: [id, name, tag]
      properties:
        id: {type: string}
        name: {type: string}
        tag: {type: string}
    Traits:
      type: object
      properties:
        image: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        env: {type: array, items: {type: string}, description: "KEY=VALUE pairs, only with with_env"}
        omitted_env: {type: array, items: {type: string}, description: The names of the variables that were left out}
        net: {type: string}
        deny: {type: array, items: {type: string}}
    UpdateRequest:
      type: object
      description: What is left out stays as it is. The removals come first, and each must name something that the sandbox has.
      properties:
        labels: {type: object, additionalProperties: {type: string}, description: Laid over the sandbox's own}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}, description: Each takes the place of one that has its name}
        publish: {type: array, items: {type: string}, description: "Each is [[ADDRESS:]HOST:]GUEST, and takes the place of what leads to that port of the guest"}
        ttl_secs: {type: number, minimum: 0, nullable: true, description: Counts from now; 0 removes the deadline}
        rate_limit: {$ref: "#/components/schemas/RateLimit"}
        remove_labels: {type: array, items: {type: string}, description: Keys}
        unpublish: {type: array, items: {type: integer, minimum: 1, maximum: 65535}, description: Ports of the guest}
        remove_allow: {type: array, items: {type: string}}
        remove_deny: {type: array, items: {type: string}}
        remove_secrets: {type: array, items: {type: string}, description: Names}
    Verification:
      type: object
      required: [ok, damage]
      properties:
        ok: {type: boolean}
        damage: {type: array, items: {$ref: "#/components/schemas/Damage"}}
    VerifyRequest:
      type: object
      properties:
        tags: {type: array, items: {type: string}, description: "With none, the whole store"}
    WindowSize:
      type: object
      properties:
        cols: {type: integer}
        rows: {type: integer}
    Workspace:
      type: object
      required: [id, name, source_snapshot_tag, status, created_at_unix, last_active_unix]
      properties:
        id: {type: string}
        name: {type: string}
        source_snapshot_tag: {type: string}
        current_state_tag: {type: string}
        status: {type: string, enum: [running, suspended, stale]}
        live_sandbox_id: {type: string}
        created_at_unix: {type: integer, format: int64}
        last_active_unix: {type: integer, format: int64}
    WorkspaceRequest:
      type: object
      required: [name, snapshot_tag]
      properties:
        name: {type: string}
        snapshot_tag: {type: string}
        memory_limit_mib: {type: integer, format: int64, nullable: true, description: Kills the VM once it takes more of the host's memory. Needs a delegated cgroup; 0 lifts an inherited limit}
