import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import test from 'node:test'
import { AuthenticationError, Sandbox, SandboxNotFoundError, Template, Volume } from 'e2b'
import { api, control, long, ramify, ramifyJSON, run, sandboxFor, serveHeaders, sh, until } from './helpers.js'

const inMemory = '/dev/shm/note'
const state = async (box) => (await box.getInfo()).state
const tags = async () => (await ramifyJSON('snapshot', 'ls')).map((snapshot) => snapshot.tag)

test('a sandbox is a VM, with an id that cannot be guessed', async (t) => {
  const metadata = { job: 'a b&c=%d', note: 'two\nlines' }
  const box = await sandboxFor(t, Sandbox, { metadata })
  assert.match(box.sandboxId, /^[0-9a-f]{44}$/)
  assert.deepEqual((await ramifyJSON('ls', '-l', 'job=a b&c=%d')).map((vm) => vm.id), [box.sandboxId.slice(0, 12)])
  const info = await box.getInfo()
  assert.deepEqual([info.metadata, info.templateId, info.state, info.memoryMB, info.lifecycle], [metadata, 'base', 'running', 512, { onTimeout: 'kill', autoResume: false }])
  assert.ok(Math.abs(info.endAt - info.startedAt - long) < 60_000)
  await assert.rejects(Sandbox.connect(box.sandboxId.slice(0, 12)), SandboxNotFoundError)
  await assert.rejects(Sandbox.connect(box.sandboxId.slice(0, 12) + '0'.repeat(32)), SandboxNotFoundError)

  const [sample] = await box.getMetrics()
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal && sample.diskUsed > 0 && sample.diskUsed < sample.diskTotal, sample)
  assert.deepEqual(await box.getMetrics({ end: new Date('2000-01-01') }), [])
  assert.deepEqual([await box.kill(), await box.kill(), await box.isRunning()], [true, false, false])
})

test('lists are filtered and paged', async (t) => {
  const metadata = { list: 'v w' }
  const boxes = [await sandboxFor(t, Sandbox, { metadata })]
  boxes.push(...(await boxes[0].fork({ count: 2 })))
  t.after(() => Promise.all(boxes.map((box) => box.kill())))
  await sandboxFor(t, Sandbox)
  await boxes[1].pause()
  const list = async (query, options) => {
    const found = []
    for (const pages = Sandbox.list({ query: { metadata, ...query }, limit: 2, ...options }); pages.hasNext; ) {
      found.push((await pages.nextItems()).map((info) => boxes.findIndex((box) => box.sandboxId === info.sandboxId)))
    }
    return found
  }
  assert.deepEqual(await list(), [[2, 1], [0]])
  assert.deepEqual(await list({}, { order: 'asc' }), [[0, 1], [2]])
  assert.deepEqual(await list({ state: ['paused'] }), [[1]])
  assert.deepEqual(await list({ template: 'python' }), [[]])
  assert.deepEqual(await list({ startedAfter: (await boxes[1].getInfo()).startedAt }), [[2, 1]])
})

test('a deadline moves, and ends the sandbox', async (t) => {
  const box = await sandboxFor(t, Sandbox)
  const { endAt } = await box.getInfo()
  await box.connect({ timeoutMs: 10_000 })
  assert.deepEqual((await box.getInfo()).endAt, endAt)
  await box.connect({ timeoutMs: 2 * long })
  assert.ok((await box.getInfo()).endAt > endAt)
  await box.setTimeout(1000)
  await until(async () => !(await box.isRunning()))
  await assert.rejects(box.setTimeout(long), SandboxNotFoundError)
})

test('a pause keeps the processes, or only the files, and a kill leaves nothing', async (t) => {
  const before = await tags()
  const box = await sandboxFor(t, Sandbox, { envs: { KEPT: 'yes' } })
  const { pid } = await box.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
  await box.files.write(['note', inMemory].map((path) => ({ path, data: 'kept' })))
  assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning(), await state(box)], [true, false, false, 'paused'])
  await assert.rejects(box.fork(), /paused/)
  await box.connect()
  assert.deepEqual([(await box.commands.list())[0].pid, await box.files.exists(inMemory)], [pid, true])

  await box.pause({ mode: 'filesystem' })
  assert.equal(await state(box), 'paused')
  await box.connect({ timeoutMs: long })
  assert.equal(await box.files.exists(inMemory), false)
  assert.equal(await sh(box, 'echo $KEPT $(cat note)'), 'yes kept\n')
  assert.ok(Math.abs((await box.getInfo()).endAt - Date.now() - long) < 120_000)

  await box.files.write(inMemory, '')
  await box.pause()
  await box.connect({ onResume: 'reboot', timeoutMs: 2 * long })
  assert.equal(await box.files.exists(inMemory), false)
  assert.ok(Math.abs((await box.getInfo()).endAt - Date.now() - 2 * long) < 120_000)
  await box.kill()
  assert.deepEqual(await tags(), before)
})

test('a sandbox pauses at its timeout, and traffic wakes it', async (t) => {
  const box = await sandboxFor(t, Sandbox, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  await serveHeaders(box, 8000)
  for (const wake of [() => box.files.exists('/'), async () => (await fetch(`http://${box.getHost(8000)}`)).ok]) {
    await box.setTimeout(1000)
    await until(async () => (await state(box)) === 'paused')
    assert.deepEqual([await box.isRunning(), await wake(), await state(box)], [false, true, 'running'])
  }
  const stopped = await sandboxFor(t, Sandbox, { timeoutMs: 1000, lifecycle: { onTimeout: { action: 'pause', mode: 'filesystem' } } })
  await until(async () => (await state(stopped)) === 'paused')
  await assert.rejects(stopped.files.exists('/'), /not found/)
})

test('a command streams through a fork without losing a byte, and runs on in each child', async (t) => {
  const box = await sandboxFor(t, Sandbox)
  const counter = await box.commands.run('for ((i = 1; i < 10 ** 9; i++)); do echo $i; [ -e stop ] && break; done', { background: true, timeoutMs: 0 })
  await until(() => counter.stdout)
  const children = await box.fork({ count: 2, timeoutMs: long })
  t.after(() => Promise.all(children.map((child) => child.kill())))
  for (const child of children) {
    const there = await child.commands.connect(counter.pid)
    await child.files.write('stop', '')
    assert.match((await there.wait()).stdout, /\d+\n$/)
    assert.equal(await sh(child, 'echo $E2B_SANDBOX_ID'), child.sandboxId + '\n')
    assert.notEqual(child.envdAccessToken, box.envdAccessToken)
  }
  assert.equal(await box.files.exists('stop'), false)
  await box.files.write('stop', '')
  const lines = (await counter.wait()).stdout.trimEnd().split('\n')
  assert.equal(lines.findIndex((line, i) => line !== String(i + 1)), -1)
})

test('snapshots are templates', async (t) => {
  const box = await sandboxFor(t, Sandbox, { metadata: { not: 'inherited' } })
  await box.files.write(['note', inMemory].map((path) => ({ path, data: 'kept' })))
  const [whole, disk] = [await box.createSnapshot({ name: 'mine' }), await box.createSnapshot({ mode: 'filesystem' })]
  assert.deepEqual(await box.createSnapshot({ name: 'mine' }), whole)
  assert.deepEqual(await box.listSnapshots().nextItems(), [whole, disk])
  assert.deepEqual(await Sandbox.listSnapshots({ name: 'mine' }).nextItems(), [whole])
  for (const [{ snapshotId }, hasMemory] of [[whole, true], [disk, false]]) {
    const copy = await sandboxFor(t, Sandbox, { template: snapshotId })
    assert.deepEqual([await copy.files.read('note'), await copy.files.exists(inMemory), (await copy.getInfo()).metadata], ['kept', hasMemory, {}])
    assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
  }
})

test('a pool serves its image', async (t) => {
  await ramify('pool', 'create', 'warm', '--image', 'base', '--warm', '1')
  t.after(() => ramify('pool', 'rm', 'warm'))
  const box = await sandboxFor(t, Sandbox)
  assert.equal((await ramifyJSON('ls')).find((vm) => box.sandboxId.startsWith(vm.id)).origin, 'pool')
})

test('a repeated request makes one sandbox', async (t) => {
  const [first, second] = [await sandboxFor(t, Sandbox, { idempotencyKey: 'one' }), await sandboxFor(t, Sandbox, { idempotencyKey: 'one' })]
  assert.equal(first.sandboxId, second.sandboxId)
  await assert.rejects(Sandbox.create({ idempotencyKey: 'one', envs: { OTHER: '1' } }), { statusCode: 409 })
})

test('what is wrong or not served is refused, and nothing is made', async () => {
  await assert.rejects(Sandbox.create({ apiKey: 'e2b_00' }), AuthenticationError)
  assert.equal((await fetch(`${api}/v2/sandboxes`)).status, 401)
  await assert.rejects(Sandbox.create('missing'), { statusCode: 404, message: /template "missing" was not found/ })
  for (const [options, message] of [
    [{ volumeMounts: { '/v': 'v' } }, /volumeMounts/], [{ mcp: { a: {} }, template: 'base' }, /mcp/],
    [{ network: { egressProxy: { address: 'localhost:1' } } }, /network.egressProxy/], [{ network: { dnsServers: ['127.0.0.1'] } }, /network.dnsServers/],
    [{ network: { allowOut: ['example.com'] } }, /ALL_TRAFFIC/], [{ network: { denyOut: ['example.com'] } }, /denyOut/],
  ]) {
    await assert.rejects(Sandbox.create(options), { statusCode: 400, message })
  }
  assert.equal((await control('POST', '/sandboxes', { timeout: -1 })).status, 400)
  await assert.rejects(Template.build(Template().fromImage('debian'), 'built'), /builds no templates/)
  await assert.rejects(Volume.create('v'), /has no volumes/)
  assert.deepEqual(await Sandbox.list().nextItems(), [])
})

test("the guide's program runs", async () => {
  writeFileSync('guide.mjs', readFileSync(`${process.env.GUIDES}/e2b.md`, 'utf8').match(/```js\n(.*?)```/s)[1])
  assert.equal(await run('node', 'guide.mjs'), '42\n')
})
