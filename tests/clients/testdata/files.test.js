import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import test from 'node:test'
import { AuthenticationError, FileNotFoundError, InvalidArgumentError, NotEnoughSpaceError, Sandbox } from 'e2b'
import { envd, sandboxFor, sh, share, until } from './helpers.js'

let box, files
share(Sandbox, {}, (sandbox) => ({ files } = box = sandbox))

test('a file comes back as it was written, in each form of upload', async () => {
  const data = randomBytes(700_000)
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const { name, path, type } = await files.write('a b/é?.bin', new Blob([data]), options)
    assert.deepEqual([name, path, type], ['é?.bin', '/home/user/a b/é?.bin', 'file'])
    assert.ok(data.equals(await files.read('~/a b/é?.bin', { format: 'bytes' })))
  }
  await files.write('streamed', new Blob(['a', 'b']).stream())
  assert.equal(await new Response(await files.read('streamed', { format: 'stream' })).text(), 'ab')
  const several = await files.write([{ path: '/1/2/empty', data: '' }, { path: 'two', data: '2' }], { user: 'root' })
  assert.deepEqual(several.map((file) => file.path), ['/1/2/empty', '/root/two'])
  assert.equal(await files.read('/1/2/empty'), '')
})

test('entries are described, listed, moved and removed', async () => {
  assert.deepEqual([await files.makeDir('tree/b/c'), await files.makeDir('tree/b')], [true, false])
  await files.write('tree/a', 'four', { metadata: { author: 'me' } })
  await sh(box, 'ln -s a tree/link; ln -s nowhere tree/lost')
  const { modifiedTime, ...info } = await files.getInfo('tree/a')
  assert.ok(Math.abs(modifiedTime - Date.now()) < 120_000)
  assert.deepEqual(info, {
    name: 'a', path: '/home/user/tree/a', type: 'file', size: 4, mode: 0o644, permissions: '-rw-r--r--', owner: 'user', group: 'user',
    symlinkTarget: undefined, metadata: { author: 'me' },
  })
  const list = async (depth) => (await files.list('tree', { depth })).map((e) => `${e.name}:${e.type}:${e.owner}`).join(' ')
  assert.equal(await list(), 'a:file:user b:dir:user link:symlink:user lost:symlink:user')
  assert.match(await list(2), /b:dir:user c:dir:user link/)
  assert.equal((await files.getInfo('tree/link')).symlinkTarget, '/home/user/tree/a')
  assert.equal((await files.getInfo('tree/b')).permissions, 'drwxr-xr-x')

  assert.deepEqual((await files.rename('tree/a', 'tree/new/a')).metadata, { author: 'me' })
  assert.equal((await files.write('tree/new/a', 'again')).metadata, undefined)
  await files.remove('tree')
  await files.remove('tree')
  assert.equal(await files.exists('tree'), false)
})

test('bad requests get typed errors', async () => {
  for (const call of [files.read('no'), files.getInfo('no'), files.list('no'), files.rename('no', 'yes'), files.watchDir('no', () => {})].map((c) => c.catch((e) => e))) {
    assert.ok((await call) instanceof FileNotFoundError, await call)
  }
  await assert.rejects(files.read('/tmp'), InvalidArgumentError)
  await assert.rejects(files.list('/etc/passwd'), InvalidArgumentError)
  await assert.rejects(files.makeDir('/etc/passwd'), InvalidArgumentError)
  await assert.rejects(files.remove(''), InvalidArgumentError)
  await assert.rejects(files.write('a', 'b', { user: 'nobody-at-all' }), AuthenticationError)
  await sh(box, 'mkdir /small && mount -t tmpfs -o size=64k small /small && echo old >/small/kept', { user: 'root' })
  await assert.rejects(files.write('/small/kept', new Blob([randomBytes(200_000)])), NotEnoughSpaceError)
  assert.equal(await files.read('/small/kept'), 'old\n')
})

test('a watch sees each kind of change, in new directories too', async () => {
  await files.write('watched/old', '1')
  const seen = []
  const watch = await files.watchDir('watched', (e) => void seen.push(`${e.type} ${e.name} ${e.entry?.size ?? ''}`), { recursive: true, includeEntry: true })
  const sees = (event) => until(() => seen.some((line) => line.startsWith(event)))
  await files.write('watched/old', '22')
  await sees('write old 2')
  await files.makeDir('watched/dir')
  await sees('create dir')
  await files.write('watched/dir/new', '333')
  await sees('write dir/new 3')
  await sh(box, 'cd watched; chmod 600 old; mv dir moved; rm old')
  await Promise.all(['chmod old', 'rename dir', 'create moved', 'remove old'].map(sees))
  await files.remove('watched/moved/new')
  await sees('remove moved/new')
  assert.doesNotMatch(seen.join(), /ramify/)
  await watch.stop()
})

test("a watcher is polled, as Python's SDK does", async () => {
  const call = async (method, request) => (await envd(box, `filesystem.Filesystem/${method}`, JSON.stringify(request))).json()
  await files.makeDir('polled')
  const watcher = await call('CreateWatcher', { path: 'polled' })
  await files.makeDir('polled/new')
  let events
  await until(async () => ({ events } = await call('GetWatcherEvents', watcher)).events.length)
  assert.deepEqual(events[0], { name: 'new', type: 'EVENT_TYPE_CREATE' })
  assert.deepEqual(await call('RemoveWatcher', watcher), {})
  assert.equal((await call('GetWatcherEvents', watcher)).code, 'not_found')
  assert.equal((await call('CreateWatcher', { path: 'no' })).code, 'not_found')
})

test('a signed URL opens one file of one sandbox, for one operation and a time', async (t) => {
  const other = await sandboxFor(t, Sandbox)
  await other.files.write('signed', 'other')
  const body = new FormData()
  body.append('file', 'mine')
  const upload = await box.uploadUrl('signed', { useSignatureExpiration: 600 })
  assert.deepEqual(await (await fetch(upload, { method: 'POST', body })).json(), [{ name: 'signed', path: '/home/user/signed', type: 'file' }])
  const url = await box.downloadUrl('signed')
  assert.equal(await (await fetch(url)).text(), 'mine')
  assert.equal(await (await fetch(await other.downloadUrl('signed'))).text(), 'other')

  const late = await fetch(await box.downloadUrl('signed', { useSignatureExpiration: -10 }))
  assert.deepEqual(await late.json(), { code: 401, message: 'signature is already expired' })
  for (const refused of [
    [upload], [url, { method: 'POST', body }], [url.replace('=signed', '=/etc/shadow')], [url + '&username=root'], [url.split('&signature')[0]],
    [url, { headers: { 'E2b-Sandbox-Id': other.sandboxId } }],
  ]) {
    assert.equal((await fetch(...refused)).status, 401, refused[0])
  }
})
