import assert from 'node:assert/strict'
import test from 'node:test'
import { AuthenticationError, CommandExitError, InvalidArgumentError, NotFoundError, Sandbox, SandboxNotRunningError, TimeoutError } from 'e2b'
import { envd, sandboxFor, sh, share, until } from './helpers.js'

let box
share(Sandbox, { envs: { A: 'box', B: 'box' } }, (sandbox) => (box = sandbox))

test('a command gets its user, directory and variables', async () => {
  const line = 'echo $(whoami) $LOGNAME $HOME $PWD $A $B $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID'
  assert.equal(await sh(box, line, { envs: { B: 'own' } }), `user user /home/user /home/user box own true ${box.sandboxId} base\n`)
  assert.match(await sh(box, line, { user: 'root', cwd: '/tmp' }), /^root root \/root \/tmp box box /)
  assert.equal(await sh(box, 'sudo whoami'), 'root\n')
})

test('a failure has its code and both streams', async () => {
  await assert.rejects(sh(box, 'echo é; echo err >&2; exit 3'), (e) => {
    assert.deepEqual([e instanceof CommandExitError, e.exitCode, e.stdout, e.stderr, e.error], [true, 3, 'é\n', 'err\n', 'exit status 3'])
    return true
  })
})

test('bad requests get typed errors', async () => {
  await assert.rejects(sh(box, 'true', { user: 'nobody-at-all' }), AuthenticationError)
  await assert.rejects(sh(box, 'true', { cwd: '/missing' }), InvalidArgumentError)
  await assert.rejects(box.commands.connect(999999), NotFoundError)
  await assert.rejects(box.commands.sendStdin(999999, 'a'), NotFoundError)
  await assert.rejects(box.commands.streamInput(999999).close(), NotFoundError)
  assert.equal(await box.commands.kill(999999), false)
})

test('a timeout kills the command', async () => {
  await assert.rejects(sh(box, 'sleep 1001', { timeoutMs: 1500 }), TimeoutError)
  await until(async () => (await box.commands.list()).length === 0)
})

test('a background command is listed, outlives its caller, and takes input', async () => {
  const first = await box.commands.run('echo $$; cat', { background: true, stdin: true, envs: { C: 'd' }, cwd: '/tmp' })
  await until(() => first.stdout)
  assert.equal(first.stdout, `${first.pid}\n`)
  assert.deepEqual(await box.commands.list(), [{ pid: first.pid, cmd: '/bin/bash', args: ['-l', '-c', 'echo $$; cat'], envs: { C: 'd' }, cwd: '/tmp' }])
  await first.disconnect()

  const second = await box.commands.connect(first.pid)
  await box.commands.sendStdin(first.pid, 'one ')
  const input = box.commands.streamInput(first.pid)
  await input.send('two ')
  await input.send(new TextEncoder().encode('three'))
  await input.close()
  await box.commands.closeStdin(first.pid)
  assert.equal((await second.wait()).stdout, 'one two three')
})

test('a signal ends a command', async () => {
  const sleeper = await box.commands.run('sleep 1002', { background: true })
  assert.equal(await sleeper.kill(), true)
  assert.deepEqual(await box.commands.list(), [])
  await assert.rejects(sleeper.wait(), { exitCode: -1, error: 'signal: killed' })
})

test('a terminal is resized and attached to again', async () => {
  let screen = ''
  const onData = (data) => (screen += Buffer.from(data))
  const type = (pid, text) => box.pty.sendInput(pid, new TextEncoder().encode(text))
  const terminal = await box.pty.create({ cols: 100, rows: 30, onData, envs: { WORD: 'seen' } })
  await type(terminal.pid, 'echo $WORD $(stty size)\n')
  await until(() => screen.includes('seen 30 100'))
  await terminal.disconnect()
  const again = await box.pty.connect(terminal.pid, { onData })
  await box.pty.resize(terminal.pid, { cols: 90, rows: 20 })
  await type(terminal.pid, 'stty size; exit\n')
  await again.wait()
  assert.match(screen, /20 90/)
})

function frame(message, flags = 0, length = message.length) {
  const header = Buffer.of(flags, 0, 0, 0, 0)
  header.writeUInt32BE(length, 1)
  return Buffer.concat([header, Buffer.from(message)])
}
const stream = (method, body, headers) => envd(box, `process.Process/${method}`, body, { 'Content-Type': 'application/connect+json', ...headers })
const start = (line) => frame(JSON.stringify({ process: { cmd: 'sh', args: ['-c', line] } }))

test('a malformed or oversized frame is refused', async () => {
  for (const body of ['', 'abc', frame('{'), frame('{}', 1), frame('{}', 0, 9), frame('{}', 0, 2 ** 31), Buffer.concat([start('true'), start('true')])]) {
    assert.match(await (await stream('Start', body)).text(), /"code":"invalid_argument"/)
  }
})

test('a repeated command does not run twice', async () => {
  const send = async () => (await stream('Start', start('echo ran >>/tmp/once'), { 'Idempotency-Key': 'once' })).text()
  assert.match(await send(), /exit status 0/)
  assert.match(await send(), /already_exists/)
  assert.equal(await box.files.read('/tmp/once'), 'ran\n')
})

test('a quiet stream is kept alive', async () => {
  assert.match(await (await stream('Start', start('sleep 2.5'), { 'Keepalive-Ping-Interval': '1' })).text(), /keepalive/)
})

test('a reader that has stopped holds up no other', async () => {
  const size = 24 << 20
  let got = 0
  const writer = await box.commands.run(`read; head -c ${size} /dev/zero`, {
    background: true, stdin: true, timeoutMs: 0, retainOutput: false, onStdout: (text) => void (got += text.length),
  })
  const stalled = await stream('Connect', frame(JSON.stringify({ process: { pid: writer.pid } })))
  await writer.sendStdin('\n')
  await writer.wait()
  assert.equal(got, size)
  await stalled.body.cancel()
})

test("one sandbox's token opens no other, and one that has gone says so", async (t) => {
  const other = await sandboxFor(t, Sandbox)
  for (const token of [box.envdAccessToken, '']) {
    assert.equal((await envd(other, 'process.Process/List', '{}', { 'X-Access-Token': token })).status, 401)
  }
  const sleeper = await other.commands.run('sleep 1003', { background: true })
  await other.kill()
  await assert.rejects(sleeper.wait(), /sandbox was killed or reached its end of life/)
  await assert.rejects(sh(other, 'true'), SandboxNotRunningError)
  await assert.rejects(other.files.read('a'), SandboxNotRunningError)
  await assert.rejects(other.files.list('.'), SandboxNotRunningError)
})
