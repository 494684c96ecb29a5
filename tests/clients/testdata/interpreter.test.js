import assert from 'node:assert/strict'
import test from 'node:test'
import { Sandbox } from '@e2b/code-interpreter'
import { envd, sandboxFor, share } from './helpers.js'

let box
share(Sandbox, { envs: { A: 'box' } }, (sandbox) => (box = sandbox))
const text = async (code, options, sandbox = box) => {
  const execution = await sandbox.runCode(code, options)
  return execution.text ?? execution.error?.name
}

test('output is streamed, and results and errors are described', async () => {
  const lines = []
  const first = await box.runCode('import os, sys\nprint("out"); print("err", file=sys.stderr); x = 20\n!echo $PWD\nx + 1', { onStdout: (out) => lines.push(out.line) })
  assert.deepEqual([first.text, lines.join(''), first.logs.stderr, first.executionCount], ['21', 'out\n/home/user\n', ['err\n'], 1])
  const { error, executionCount } = await box.runCode('def f():\n    return x / 0\nf()')
  assert.deepEqual([error.name, error.value, executionCount], ['ZeroDivisionError', 'division by zero', 2])
  assert.match(error.traceback, /return x \/ 0/)
  assert.deepEqual(await box.commands.list(), [])
})

test('results have the formats of their objects', async () => {
  const { results } = await box.runCode(`
    class Picture:
        def _repr_png_(self): return b"\\x89PNG"
        def _repr_html_(self): return "<b>"
    display(Picture())
    {"a": [1]}`)
  assert.deepEqual([results[0].png, results[0].html, results[0].isMainResult, results[1].json], ['iVBORw==', '<b>', false, { a: [1] }])
})

test("variables are the sandbox's, or those of one execution", async () => {
  assert.equal(await text('os.environ["A"]', { envs: { A: 'own' } }), 'own')
  assert.equal(await text('os.environ["A"]'), 'box')
})

test('each child of a fork has the variables, and its own from then on', async (t) => {
  const context = await box.createCodeContext()
  await box.runCode('y = "in a context"', { context })
  const children = await box.fork({ count: 2 })
  t.after(() => Promise.all(children.map((child) => child.kill())))
  for (const child of children) {
    assert.equal(await text('x += 1; x', {}, child), '21')
    assert.equal(await text('y', { context }, child), 'in a context')
    assert.equal(await text('os.environ["E2B_SANDBOX_ID"]', {}, child), child.sandboxId)
  }
  assert.equal(await text('x'), '20')
  await box.removeCodeContext(context)
})

test('contexts are apart, and are restarted and removed', async () => {
  const context = await box.createCodeContext({ cwd: '/tmp', language: 'python' })
  assert.deepEqual((await box.listCodeContexts()).map((c) => c.cwd), ['/home/user', '/tmp'])
  assert.deepEqual([await text('x', { context }), await text('x = 1; x', { context })], ['NameError', '1'])
  await box.restartCodeContext(context)
  assert.deepEqual([await text('x', { context }), await text('__import__("os").getcwd()', { context })], ['NameError', '/tmp'])
  await box.removeCodeContext(context)
  await assert.rejects(text('1', { context }), { name: 'NotFoundError' })
  await assert.rejects(text('1', { language: 'java' }), /only Python/)
  assert.equal((await envd(box, 'execute', '{"code":"1"}', { 'E2b-Sandbox-Port': '49999', 'X-Access-Token': '' })).status, 401)
})

test('a timeout interrupts the code, and an interpreter that has ended is replaced', async () => {
  await assert.rejects(text('import time; time.sleep(1000)', { timeoutMs: 1000 }), { name: 'TimeoutError' })
  assert.deepEqual(await Promise.all(['x', 'x + 1', 'x + 2'].map((code) => text(code))), ['20', '21', '22'])
  assert.deepEqual([await text('os._exit(3)'), await text('x')], ['InterpreterEnded', 'NameError'])
})

test('a sandbox that is killed meanwhile says so', async (t) => {
  const doomed = await sandboxFor(t, Sandbox)
  await assert.rejects(doomed.runCode('print(1); import time; time.sleep(1000)', { onStdout: () => doomed.kill() }), /sandbox was killed/)
})
