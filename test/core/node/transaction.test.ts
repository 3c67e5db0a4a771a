// The transaction itself, with a service that is only a few files. The features' own tests strike it at each step.
import { chmodSync, existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, test, vi } from 'vitest'
import { applyChange } from '../../../src/core/node/apply-change.js'
import { Secret } from '../../../src/core/node/secret.js'
import { expectFile, readUnfinished, TransactionClient, unrecorded } from '../../../src/core/node/transaction.js'
import { CertletError } from '../../../src/lib/errors.js'
import { seeded } from '../../support/arbitraries.js'
import { snapshot } from '../../support/cli.js'
import { put } from '../../support/kubelet-files.js'
import { connectionLost, connectTo, SHELLS, sandboxNode } from '../../support/local-node.js'
import { injectFaults } from '../../support/transaction-faults.js'

const RECORD = 'var/lib/kubelet/pki/certlet/transaction-app'
const OLD = { 'a.conf': 'old a\n', 'gone.conf': 'old gone\n' }
const NEW = { 'a.conf': 'new a\n', 'added.conf': 'added\n' }
const SERVICE = `
start_app() { cat "$root/etc/app/a.conf" >>"$root/starts"; }
check_app() { ! grep -q bad "$root/etc/app/a.conf" || { trouble=bad-config output='line 1 is bad' && return 1; }; }
`
const error = (code, message = code) => new CertletError(code, message, '')
const failingProof = { prove: () => Promise.reject(error('not-proven')) }
const isVerb = (script, verb) => new RegExp(`^transaction_${verb}( app)?\nsection end`, 'm').test(script)

async function appScene(connection = {}) {
  const node = await sandboxNode()
  for (const [name, text] of Object.entries(OLD)) put(node, `etc/app/${name}`, text)
  put(node, 'starts', '')
  const remote = await connectTo(node, connection)
  const path = (file) => join(node.root, file)
  const transaction = ({ a = NEW['a.conf'], ...rest } = {}) => ({
    kind: 'app',
    shell: { sources: [SERVICE], errors: { 'app-changed': () => ['the app changed', ''] } },
    conflict: 'app-changed',
    expect: [expectFile('/etc/app/a.conf', OLD['a.conf']), expectFile('/etc/app/added.conf', undefined)],
    files: [
      { write: '/etc/app/a.conf', content: a, keepIfEdited: typeof a === 'string' },
      { write: '/etc/app/added.conf', content: NEW['added.conf'] },
      { remove: '/etc/app/gone.conf' },
    ],
    activate: [['start_app']],
    check: [['check_app']],
    timeouts: 1,
    ...rest,
  })
  const apply = (fields = {}, change = {}, options = {}) =>
    applyChange(
      {
        ...{
          node: remote,
          transaction: transaction(fields),
          prove: async () => 'proof',
          proveReverted: async () => {},
        },
        explain: ({ trouble, output }) => error(trouble, output),
        stuck: ({ path, backup }) => error('app-stuck', `${path} ${backup}`),
        ...change,
      },
      { step() {}, ...options },
    )
  const status = async () =>
    readUnfinished(await remote.run({ entry: 'transaction_status app', uses: ['transaction'] }))
  return {
    ...{ node, remote, path, apply, status },
    client: (fields) => new TransactionClient(remote, transaction(fields)),
    resume: async (change) => apply({ resumes: await status(), files: [], expect: [] }, change),
    files: () => snapshot(path('etc/app')),
    starts: () => readFileSync(path('starts'), 'utf8').split('\n').slice(0, -1),
  }
}

describe.for(SHELLS.map((shell) => ({ shell })))('in $shell', ({ shell }) => {
  test('a proven change keeps its backups until the confirm, and then leaves only its files', async () => {
    const { apply, files, starts, path } = await appScene({ shell })
    chmodSync(path('etc/app/a.conf'), 0o640)
    const prove = async () => expect(Object.values(files())).toEqual(expect.arrayContaining(Object.values(OLD)))
    expect((await apply({}, { prove })).state).toBe('proven')
    expect([files(), starts(), statSync(path('etc/app/a.conf')).mode & 0o777]).toEqual([NEW, ['new a'], 0o640])
    expect(existsSync(path('var/lib/kubelet/pki/certlet')), 'a store that only held the record').toBe(false)
  })

  test('a failed check and a failed proof both bring back every file, and restart the service', async () => {
    const { apply, files, starts, path } = await appScene({ shell })
    const checked = await apply({ a: 'bad\n' })
    expect(checked).toMatchObject({ state: 'undone', error: { code: 'bad-config', message: 'line 1 is bad' } })
    expect(await apply({}, failingProof)).toMatchObject({ state: 'undone', error: { code: 'not-proven' } })
    expect([files(), starts()]).toEqual([OLD, ['bad', 'old a', 'new a', 'old a']])
    expect(existsSync(path('var/lib/kubelet/pki/certlet'))).toBe(false)
  })

  test('any bytes arrive unchanged, at a path with any ordinary characters', async () => {
    const { apply, path } = await appScene({ shell })
    const write = `/etc/app/it's a "$file" *\\.conf`
    const odd = fc.constantFrom(...Buffer.from("-%\\\n'\x81\x88\xff", 'latin1'))
    const bytes = fc.array(fc.oneof(odd, fc.integer({ min: 1, max: 255 }))).map((list) => Buffer.from(list))
    let before: Buffer | undefined
    const property = fc.asyncProperty(bytes, async (content) => {
      await apply({ files: [{ write, content }], expect: [expectFile(write, before)], activate: [] })
      before = readFileSync(path(write))
      expect(before).toEqual(content)
    })
    await fc.assert(property, seeded(6))
  })
})

test('each verb can be repeated, and does its work once', async () => {
  const [reverted, confirmed] = [await appScene(), await appScene()]
  const states = async (client, verbs) => {
    const seen = []
    for (const verb of verbs) seen.push((await client[verb](0)).state)
    return seen.join(' ')
  }
  expect(await states(reverted.client(), ['apply', 'apply', 'revert', 'revert', 'apply', 'confirm'])).toBe(
    'applied applied reverted reverted reverted reverted',
  )
  expect([reverted.files(), reverted.starts()]).toEqual([OLD, ['new a', 'old a']])

  const client = confirmed.client()
  expect(await states(client, ['apply', 'confirm', 'confirm'])).toBe('applied confirmed confirmed')
  await expect(client.revert()).rejects.toMatchObject({ code: 'app-changed' })
  expect([confirmed.files(), confirmed.starts()]).toEqual([NEW, ['new a']])
})

test('a node that has changed since it was read is refused, and left as it is', async () => {
  const { node, apply, files, path } = await appScene()
  put(node, 'etc/app/a.conf', 'edited\n')
  await expect(apply()).rejects.toMatchObject({ code: 'app-changed' })
  expect([files(), existsSync(path(RECORD))]).toEqual([{ ...OLD, 'a.conf': 'edited\n' }, false])
})

test('a revert does not overwrite what someone wrote after the apply', async () => {
  const { node, apply, files } = await appScene()
  const prove = async () => {
    put(node, 'etc/app/a.conf', 'edited\n')
    throw error('not-proven')
  }
  expect(await apply({}, { prove })).toMatchObject({ state: 'unsure', error: { code: 'undo-unproven' } })
  expect(files()).toMatchObject({ 'a.conf': 'edited\n', '.a.conf.certlet-old': OLD['a.conf'] })
})

describe('a dropped connection', () => {
  test('before the first script has taken its lock gives one change, and is not taken for a revert', async () => {
    let overtaken: (() => Promise<unknown>) | undefined
    const { apply, files, starts } = await appScene({
      async intercept(script, send) {
        if (overtaken || !isVerb(script, 'apply')) return send(script)
        overtaken = () => send(script)
        throw connectionLost()
      },
    })
    // The first script gets its turn only after the second has answered.
    expect((await apply({}, { prove: () => overtaken() })).state).toBe('proven')
    expect([files(), starts()]).toEqual([NEW, ['new a']])
  })

  test.for(['apply', 'status', 'revert', 'confirm'])('that loses the reply to %s changes no outcome', async (verb) => {
    for (const proves of [true, false]) {
      let drops = 1
      const { apply, status, files, starts } = await appScene({
        async intercept(script, send) {
          const result = await send(script)
          if (isVerb(script, verb) && drops-- > 0) throw connectionLost()
          return result
        },
      })
      const applied = await apply({}, { prove: () => status().then(proves ? String : failingProof.prove) })
      expect([applied.state, files(), starts().length]).toEqual(proves ? ['proven', NEW, 1] : ['undone', OLD, 2])
    }
  })

  test('that cannot be made again leaves the outcome unknown, and says so', async () => {
    const { remote, apply } = await appScene({ intercept: () => Promise.reject(connectionLost()) })
    remote.options.connect = () => Promise.reject(error('unreachable', 'no route'))
    expect(await apply()).toMatchObject({
      state: 'unsure',
      error: {
        code: 'connection-lost',
        message: expect.stringMatching(/no route, while the change was being applied/),
      },
    })
  })
})

describe('a later run', () => {
  test('is refused while a change is unfinished, and ends it by a proof or a revert', async () => {
    for (const [change, state, left] of [
      [{}, 'proven', NEW],
      [failingProof, 'undone', OLD],
    ]) {
      const { client, apply, status, resume, files } = await appScene()
      await client({ values: { port: 80 } }).apply(0)
      expect((await status()).values.get('port')).toBe('80')
      await expect(apply({ expect: [] })).rejects.toMatchObject({ code: 'app-changed' })
      expect([(await resume(change)).state, files(), await status()]).toEqual([state, left, undefined])
    }
  })

  test('finds every backup of a revert that failed, however often, and finishes it', async () => {
    const { node, apply, resume, files, starts } = await appScene()
    node.standIn('mv', 'case $2 in *.certlet-old) exit 1 ;; esac\nreal "$@"')
    const stuck = {
      state: 'unsure',
      error: { code: 'app-stuck', message: '/etc/app/a.conf /etc/app/.a.conf.certlet-old' },
    }
    for (const attempt of [() => apply({ a: 'bad\n' }), resume]) {
      expect(await attempt()).toMatchObject(stuck)
      expect(Object.values(files())).toEqual(expect.arrayContaining(Object.values(OLD)))
    }
    node.standIn('mv', 'real "$@"')
    expect(await resume()).toMatchObject({ state: 'undone', error: { code: 'bad-config' } })
    expect([files(), starts()]).toEqual([OLD, ['bad', 'old a']])
  })

  test('that replaces a change which stopped halfway can still bring back a file which that one removed', async () => {
    const { client, apply, files } = await appScene()
    const removal = { files: [{ remove: '/etc/app/gone.conf' }], replacesUnfinished: true }
    // The script dies in its activation, and so does the one that is sent to revert it.
    const dying = client({ ...removal, activate: [['eval', 'kill -9 $$']], beforeRevert: [['eval', 'kill -9 $$']] })
    await expect(dying.apply(0)).rejects.toMatchObject({ code: 'bad-reply' })
    expect([(await apply(removal, failingProof)).state, files()]).toEqual(['undone', OLD])
  })

  test('deletes the backups that a confirm could not, and does not revert to them', async () => {
    const { node, apply, resume, files } = await appScene()
    const prove = async () => node.standIn('rm', 'case $* in *gone.conf.certlet-old*) exit 1 ;; esac\nreal "$@"')
    expect(await apply({}, { prove })).toMatchObject({ state: 'unsure', error: { code: 'backup-left' } })
    node.standIn('rm', 'real "$@"')
    await expect(resume(failingProof)).rejects.toMatchObject({ code: 'not-proven' })
    expect(files()).toEqual(NEW)
  })

  test('reverts backups that have no record, when it is told what they are', async () => {
    const { client, apply, files, path } = await appScene()
    await client().apply(0)
    rmSync(path(RECORD))
    const resumes = unrecorded('reverting', { created: ['/etc/app/added.conf'] })
    expect([(await apply({ resumes, expect: [] })).state, files()]).toEqual(['undone', OLD])
  })

  test("refuses a newer certlet's record, and keeps it", async () => {
    const { node, apply, status, files, path } = await appScene()
    put(node, RECORD, '2 whatever it says\n')
    for (const attempt of [status, () => apply({ replacesUnfinished: true })])
      await expect(attempt()).rejects.toMatchObject({ code: 'newer-format' })
    expect([files(), readFileSync(path(RECORD), 'utf8')]).toEqual([OLD, '2 whatever it says\n'])
  })
})

test('with no room for its record, only a change that may go without one is made, and it can be reverted', async () => {
  const { node, apply, files } = await appScene()
  put(node, 'var/lib/kubelet/pki/certlet/format', '1\n')
  put(node, 'var/lib/kubelet/pki/certlet/served', 'none\n')
  const faults = injectFaults(node)
  const removal = { files: [{ remove: '/etc/app/gone.conf' }], activate: [['true']] }
  faults.strike('disk', 1)
  await expect(apply(removal)).rejects.toMatchObject({ code: 'cannot-write' })
  expect([(await apply({ ...removal, worksOnFullDisk: true }, failingProof)).state, files()]).toEqual(['undone', OLD])
  expect((await apply({ ...removal, worksOnFullDisk: true })).state).toBe('proven')
  expect(files()).toEqual({ 'a.conf': OLD['a.conf'] })
})

test('a secret reaches its file alone: not a script, a reply or the record', async () => {
  const exposed = []
  const { apply, path } = await appScene({
    async intercept(script, send) {
      const result = await send(script)
      exposed.push(script, result.stdout, result.stderr)
      return result
    },
  })
  const files = [{ write: '/etc/app/login', content: new Secret('hunter2\n', 'the password'), mode: 0o600 }]
  const prove = async () => exposed.push(readFileSync(path(RECORD), 'utf8'))
  expect((await apply({ files }, { prove })).state).toBe('proven')
  const file = path('etc/app/login')
  expect([readFileSync(file, 'utf8'), statSync(file).mode & 0o777]).toEqual(['hunter2\n', 0o600])
  expect(exposed.join()).not.toContain('hunter2')
})

test('a path cannot add a line to the record', async () => {
  const { apply, files } = await appScene()
  await expect(apply({ files: [{ remove: '/etc/app/x\nfile remove' }] })).rejects.toThrow('holds a tab or a line feed')
  expect(files()).toEqual(OLD)
})

test('a node that has reverted by itself is not reported as changed', async () => {
  const { node, client, files, starts, path } = await appScene()
  node.addRuntime('containerd')
  // With no timeout, the node does not wait for the operator to act first.
  const transaction = client({ watch: ['containerd'], parameters: { timeout: 0, lock_timeout: 30 } })
  await transaction.apply(600)
  const pid = readFileSync(path('run/containerd.pid'), 'utf8').trim()
  writeFileSync(path(`proc/${pid}/stat`), '')
  await vi.waitFor(() => expect(starts()).toEqual(['new a', 'old a']), 60_000)
  const { state, values } = await transaction.confirm()
  expect([state, values.get('cause'), values.get('cause_unit'), files()]).toEqual([
    'reverted',
    'exited',
    'containerd',
    OLD,
  ])
})

test("a revert waits for the node's own, even if that takes more than one timeout", async () => {
  const { node, client, files, path } = await appScene()
  // Only a script that waits for the lock sleeps, and that lets the first revert end.
  node.standIn('sleep', `touch ${path('waited')}\nreal "$@"`)
  const slowly =
    'touch "$root/reverting"; while [ -d "$root" ] && [ ! -e "$root/waited" ]; do command -p sleep 0.05; done'
  const transaction = client({ reactivate: [['eval', slowly]], parameters: { timeout: 0 } })
  await transaction.apply(0)
  const first = transaction.revert()
  await vi.waitUntil(() => existsSync(path('reverting')), 60_000)
  expect([(await transaction.revert()).state, (await first).state, files()]).toEqual(['reverted', 'reverted', OLD])
})
