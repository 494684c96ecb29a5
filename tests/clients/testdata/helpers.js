import { execFile } from 'node:child_process'
import { after, before } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import { promisify } from 'node:util'

export const { E2B_API_URL: api, E2B_API_KEY: key } = process.env
export const long = 3_600_000

export async function run(program, ...args) {
  const running = promisify(execFile)(program, args, { timeout: 300_000 })
  running.child.stdin.end()
  return (await running).stdout
}
export const ramify = (...args) => run(process.env.RAMIFY, ...args)
export const ramifyJSON = async (...args) => JSON.parse(await ramify(...args, '--json'))

// Makes a sandbox that ends with a test.
export async function sandboxFor(t, Sandbox, options = {}) {
  const sandbox = await Sandbox.create({ timeoutMs: long, ...options })
  t.after(() => sandbox.kill())
  return sandbox
}

// Gives use a sandbox that a file's tests share.
export function share(Sandbox, options, use) {
  let sandbox
  before(async () => use((sandbox = await Sandbox.create({ timeoutMs: long, ...options }))))
  after(() => sandbox.kill())
}

export const sh = async (sandbox, line, options) => (await sandbox.commands.run(line, options)).stdout

// Waits for what the interface has no event for.
export async function until(holds) {
  for (const end = Date.now() + 120_000; !(await holds()); await setTimeout(50)) {
    if (Date.now() > end) throw new Error(`it never held: ${holds}`)
  }
}

export async function control(method, path, body, headers = {}) {
  const response = await fetch(api + path, { method, headers: { 'X-API-KEY': key, ...headers }, body: body && JSON.stringify(body) })
  return { status: response.status, body: await response.json().catch(() => undefined) }
}

// Calls envd as an SDK would, for what this one does not send.
export const envd = (sandbox, path, body, headers = {}) =>
  fetch(`${api}/${path}`, {
    method: 'POST', body,
    headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '49983', 'X-Access-Token': sandbox.envdAccessToken, ...headers },
  })

// Starts a server that answers with the headers of each request, and sets a cookie for a whole domain.
export async function serveHeaders(sandbox, port) {
  await sandbox.files.write('/tmp/server.py', `
import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "a=b; Domain=localhost; Path=/")
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, **{k.lower(): v for k, v in self.headers.items()}}).encode())
server = http.server.HTTPServer(("127.0.0.1", ${port}), Handler)
print("ready", flush=True)
server.serve_forever()`)
  const server = await sandbox.commands.run('python3 /tmp/server.py', { background: true, timeoutMs: 0 })
  await until(() => server.stdout)
  await server.disconnect()
}
