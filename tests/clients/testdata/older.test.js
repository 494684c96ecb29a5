import assert from 'node:assert/strict'
import test from 'node:test'
import { Sandbox } from 'e2b-older'
import { run, sandboxFor, sh } from './helpers.js'

test('the SDK 2.45.0 makes its basic calls', async (t) => {
  const box = await sandboxFor(t, Sandbox, { envs: { A: 'b' }, metadata: { sdk: 'older' } })
  await box.files.write('note', 'kept')
  await box.pause()
  const again = await Sandbox.connect(box.sandboxId)
  assert.equal(await sh(again, 'echo $A $(cat note)'), 'b kept\n')
  assert.deepEqual((await again.files.list('.')).filter((e) => e.name === 'note').map((e) => e.size), [4])
  assert.deepEqual((await Sandbox.list({ query: { metadata: { sdk: 'older' } } }).nextItems()).map((info) => info.sandboxId), [box.sandboxId])
  await box.kill()
  assert.equal(await box.isRunning(), false)
})

test("E2B's command line works", async () => {
  const e2b = (...args) => run('node_modules/.bin/e2b', ...args)
  const [id] = (await e2b('sandbox', 'create', 'base', '--detach')).match(/[0-9a-f]{44}/)
  assert.match(await e2b('sandbox', 'list'), new RegExp(id))
  assert.match(await e2b('sandbox', 'info', id), /running/)
  assert.equal(await e2b('sandbox', 'exec', id, 'whoami'), 'user\n')
  assert.match(await e2b('sandbox', 'logs', id), /has started: .*whoami/)
  assert.match(await e2b('sandbox', 'metrics', id), /Memory/)
  await e2b('sandbox', 'pause', id)
  await e2b('sandbox', 'resume', id)
  assert.match(await e2b('template', 'list'), /base/)
  await e2b('sandbox', 'kill', id)
  assert.doesNotMatch(await e2b('sandbox', 'list'), new RegExp(id))
})
