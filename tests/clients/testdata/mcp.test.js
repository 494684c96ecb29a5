import assert from 'node:assert/strict'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import test from 'node:test'
import { Client } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import { ramify, ramifyJSON, until } from './helpers.js'

async function connect(t, args = ['mcp']) {
  const client = new Client({ name: 'test', version: '1' })
  const transport = new StdioClientTransport({ command: process.env.RAMIFY, args, env: process.env })
  await client.connect(transport)
  t.after(() => client.close())
  const call = async (name, input = {}) => {
    const result = await client.callTool({ name, arguments: input })
    if (result.isError) throw new Error(result.content[0].text)
    return result.structuredContent
  }
  return { client, call, pid: transport.pid, sh: async (vm, command) => (await call('exec', { vm, command })).stdout }
}

const left = async () => [...(await ramifyJSON('ls')).map((vm) => vm.name), ...(await ramifyJSON('snapshot', 'ls')).map((s) => s.tag)]

test('a model tries changes in branches, and returns to a checkpoint', async (t) => {
  mkdirSync('project')
  writeFileSync('project/answer', '41\n')
  const guide = JSON.parse(readFileSync(`${process.env.GUIDES}/mcp.md`, 'utf8').match(/```json\n(.*?)```/s)[1])
  const { client, call, sh } = await connect(t, guide.mcpServers.ramify.args.map((arg) => arg.replace(/^\/.*?:/, 'project:')))
  assert.match(client.getInstructions(), /cannot reach the internet.*\/app holds a copy/)
  const { tools } = await client.listTools()
  assert.deepEqual(tools.filter((tool) => tool.annotations.readOnlyHint).map((tool) => tool.name).sort(), ['diff', 'list', 'list_files', 'read_file'])

  const { vm } = await call('create')
  assert.deepEqual((await ramifyJSON('ls')).map((made) => made.egress.net), ['none'])
  const { checkpoint } = await call('checkpoint', { vm })
  const { results } = await call('try_in_branches', { vm, dir: '/app', commands: ['echo 42 >answer; cat answer', 'rm answer; exit 3'] })
  assert.deepEqual(results.map((r) => [r.vm, r.exit_code, r.stdout]), [['vm2', 0, '42\n'], ['vm3', 3, '']])
  assert.deepEqual((await call('diff', { vm: 'vm3', path: '/app' })).lines, ['D /app/answer'])
  assert.match((await call('diff', { vm: 'vm2', against: checkpoint, path: '/app', patch: true })).patch, /-41\n\+42/)

  await call('write_file', { vm, path: '/app/new/file', content: 'é' })
  assert.deepEqual((await call('list_files', { vm, path: '/app' })).lines, ['answer (3 bytes)', 'new/'])
  assert.deepEqual(await call('read_file', { vm, path: '/app/new/file' }), { content: 'é' })
  await call('rollback', { vm, checkpoint })
  assert.equal(await sh(vm, 'ls /app'), 'answer\n')

  await sh('vm2', 'cd /app; python3 -m http.server 8000 >/tmp/log 2>&1 &')
  const { address } = await call('publish_port', { vm: 'vm2', port: 8000 })
  await until(() => fetch(`http://${address}/answer`).then(async (r) => (await r.text()) === '42\n', () => false))
  await call('remove', { names: ['vm3'] })
  await call('keep', { vm: 'vm2', name: 'winner' })
  const list = await call('list')
  assert.deepEqual([list.vms.map((v) => [v.name, v.kept_as]), list.checkpoints], [[['vm1', undefined], ['vm2', 'winner']], [{ name: checkpoint, from: vm }]])

  await client.close()
  await until(async () => (await left()).join() === 'winner')
  assert.equal(await ramify('exec', 'winner', 'cat', '/app/answer'), '42\n')
  await ramify('rm', 'winner')
})

test('output is bounded, and says what was cut', async (t) => {
  const { call, sh } = await connect(t)
  const { vm } = await call('create')
  const output = await sh(vm, 'seq 100000 | tee /numbers')
  assert.ok(output.length < 17_000)
  assert.match(output, /^1\n2\n.*\[\d+ of 588895 bytes were cut here\].*\n100000\n$/s)
  const first = await call('read_file', { vm, path: '/numbers' })
  assert.equal(first.content.length, first.next_offset)
  assert.deepEqual(await call('read_file', { vm, path: '/numbers', offset: 588888 }), { content: '100000\n' })
  await call('write_file', { vm, path: '/bytes', content: '/wA=', base64: true })
  assert.deepEqual(await call('read_file', { vm, path: '/bytes' }), { content: '/wA=', base64: true })
  assert.equal((await call('exec', { vm, command: 'sleep 1000', timeout_secs: 1 })).timed_out, true)
  assert.equal((await call('exec', { vm, command: 'cat', stdin: 'in' })).stdout, 'in')
})

test('a connection has only its own VMs, which end even if its server is killed', async (t) => {
  const [mine, other] = [await connect(t, ['mcp', '--max-vms', '2']), await connect(t)]
  const { vm } = await mine.call('create')
  await mine.call('checkpoint', { vm })
  const [{ id, name }] = await ramifyJSON('ls')
  for (const ref of [vm, id, name]) await assert.rejects(other.sh(ref, 'true'), /has no vm named/)
  await assert.rejects(mine.call('branch', { vm, count: 2 }), /1 of the 2/)
  await assert.rejects(mine.call('create', { net: 'public' }), /net/)
  await assert.rejects(mine.call('create', { image: 'localhost:1/never-pulled' }), /no image/)
  await assert.rejects(mine.call('read_file', { vm, path: 'relative' }), /must begin with/)
  assert.deepEqual(await mine.call('branch', { vm }), { vms: [(await mine.call('list')).vms[1].name] })
  process.kill(mine.pid, 'SIGKILL')
  await until(async () => (await left()).length === 0)
})
