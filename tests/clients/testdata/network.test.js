import assert from 'node:assert/strict'
import test from 'node:test'
import { ALL_TRAFFIC, Sandbox } from 'e2b'
import { api, key, ramify, ramifyJSON, sandboxFor, serveHeaders, sh } from './helpers.js'

const vmOf = async (box) => (await ramifyJSON('ls')).find((vm) => box.sandboxId.startsWith(vm.id))

test("a port has an origin of its own, which gets none of the daemon's credentials", async (t) => {
  const box = await sandboxFor(t, Sandbox)
  await serveHeaders(box, 8000)
  const response = await fetch(`http://${box.getHost(8000)}/v2/sandboxes?a=%2F`, { headers: { 'X-API-KEY': key } })
  const seen = await response.json()
  assert.deepEqual([seen.path, seen.host, seen['x-api-key']], ['/v2/sandboxes?a=%2F', box.getHost(8000), undefined])
  assert.deepEqual([response.headers.get('Set-Cookie'), response.headers.get('Content-Security-Policy')], ['a=b; Path=/', null])

  const byHeader = await fetch(api, { headers: { 'E2b-Sandbox-Id': box.sandboxId, 'E2b-Sandbox-Port': '8000' } })
  assert.match(byHeader.headers.get('Content-Security-Policy'), /sandbox/)
  assert.equal((await fetch(`${api}/traffic/${box.sandboxId}/port`)).status, 401)
  const closed = await fetch(`http://${box.getHost(8001)}`)
  assert.deepEqual(await closed.json(), { code: 502, message: 'The sandbox is running but port is not open', port: 8001, sandboxId: box.sandboxId })
  const guessed = await fetch(`http://${box.getHost(8000).replace(box.sandboxId.slice(12), '0'.repeat(32))}`)
  assert.equal((await guessed.json()).message, 'The sandbox was not found')
})

test('a private port needs its token', async (t) => {
  const box = await sandboxFor(t, Sandbox, { network: { allowPublicTraffic: false, maskRequestHost: 'inside:${PORT}' } })
  await serveHeaders(box, 8000)
  const get = (token) => fetch(`http://${box.getHost(8000)}`, { headers: { 'E2B-Traffic-Access-Token': token } })
  assert.deepEqual([(await get('')).status, (await get(box.envdAccessToken)).status], [403, 403])
  const seen = await (await get(box.trafficAccessToken)).json()
  assert.deepEqual([seen.host, seen['e2b-traffic-access-token']], ['inside:8000', undefined])
})

test('lists become rules, and are replaced', async (t) => {
  const box = await sandboxFor(t, Sandbox, { allowInternetAccess: false })
  assert.deepEqual((await vmOf(box)).egress, { net: 'none' })
  await box.updateNetwork({ denyOut: ['192.0.2.0/30'], allowOut: ['192.0.2.1'] })
  assert.deepEqual((await vmOf(box)).egress, { net: 'public', allow: ['192.0.2.1'], deny: ['192.0.2.2/31', '192.0.2.0'] })
  assert.deepEqual((await box.getInfo()).network.denyOut, ['192.0.2.0/30'])
  await box.updateNetwork({})
  assert.deepEqual((await vmOf(box)).egress, { net: 'public' })
})

test('a rule adds a header that the sandbox never holds', async (t) => {
  const { port } = new URL(process.env.ECHO_URL)
  const [host, value] = [`host:${port}`, 'Bearer kept-outside']
  const allowed = { allowOut: [host], denyOut: [ALL_TRAFFIC] }
  const box = await sandboxFor(t, Sandbox, { network: { ...allowed, rules: { [host]: [{ transform: { headers: { Authorization: value } } }] } } })
  const [child] = await box.fork()
  t.after(() => child.kill())
  const get = async (sandbox, flags = '') => JSON.parse(await sh(sandbox, `curl -sS ${flags} -H 'Authorization: own' https://10.0.2.2:${port}`)).Authorization
  assert.deepEqual(await get(child), [value])
  for (const text of [await sh(box, 'env'), JSON.stringify(await box.getInfo()), await ramify('inspect', box.sandboxId.slice(0, 12))]) {
    assert.doesNotMatch(text, /kept-outside/)
  }
  await box.updateNetwork(allowed)
  assert.deepEqual(await get(box, '--insecure'), ['own'])
  await box.updateNetwork({ denyOut: [ALL_TRAFFIC] })
  await assert.rejects(get(box, '--insecure'), { exitCode: 7 })
})
