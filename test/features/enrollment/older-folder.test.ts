// The service's folder is set back, by git or by a restore.
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { tokenAttestor } from '../../../src/features/enrollment/attestors/token.js'
import { listTokens, revokeTokens } from '../../../src/features/enrollment/tokens.js'
import { forgetNodes } from '../../../src/features/nodes/entries.js'
import { MINUTE } from '../../../src/lib/duration.js'
import { initialised, scratch } from '../../support/cli.js'
import { hostKeys, openRoutes, openRoutesOnCopy, refused } from '../../support/enrollment-routes.js'

const template = await initialised()
const later = () => vi.setSystemTime(Date.now() + MINUTE)
afterEach(() => vi.useRealTimers())

const env = { PATH: process.env.PATH, HOME: scratch() }
const git = (cwd, line) =>
  execa('git', `-c user.name=a -c user.email=a@example.com ${line}`.split(' '), { cwd, env, extendEnv: false })

/** Each saves the folder as it is, and gives what sets it back. */
const inGit =
  (...lines) =>
  async (dir) => {
    for (const line of ['init', 'add -A', 'commit -m then']) await git(dir, line)
    return async () => {
      for (const line of lines) await git(dir, line)
    }
  }
function copyOf(dir, to = scratch()) {
  for (const path of ['certlet.yaml', 'pki', 'state']) {
    rmSync(join(to, path), { recursive: true, force: true })
    cpSync(join(dir, path), join(to, path), { recursive: true })
  }
  return to
}
const byCopy =
  (dir, copy = copyOf(dir)) =>
  () =>
    copyOf(copy, dir)

async function renewed(desk, node) {
  later()
  const next = await desk.renew(node)
  await desk.check(next)
  return next
}

describe.each([
  ['git reset --hard', inGit('reset --hard')],
  ['a reset past a commit', inGit('add -A', 'commit -m since', 'reset --hard HEAD~')],
  ['git stash and clean', inGit('stash -u', 'clean -fdx -e *.key')],
  ['older files, with no git', byCopy],
])('after %s', (_, save) => {
  test.each(['running', 'restarted'])('a %s service revives nothing, and locks nobody out', async (service) => {
    let desk = await openRoutesOnCopy(template.dir)
    const [old, removed] = [await desk.join('renewed'), await desk.join('removed')]
    const [used, revoked, open] = [await desk.token('used'), await desk.token('revoked'), await desk.token('open')]
    const setBack = await save(desk.dir)

    const between = await renewed(desk, old)
    const sound = [await renewed(desk, between), await desk.enroll('used', { token: used }), await desk.join('new')]
    const removedLater = await renewed(desk, removed)
    await revokeTokens(desk.dir, ['revoked'])
    await forgetNodes({ folder: desk.folder() }, ['removed'])
    await setBack()
    expect(listTokens(desk.dir).flatMap(({ node, status }) => (status === 'valid' ? node : []))).toEqual(['open'])

    if (service === 'restarted') desk = await openRoutes(desk.dir)
    await refused(desk.enroll('used', { token: used }), 'credential-used')
    await refused(desk.enroll('revoked', { token: revoked }), 'credential-revoked')
    for (const node of [old, between, removed, removedLater]) await refused(desk.check(node), 'not-enrolled')
    // With no certificate, as an agent of an earlier release asks.
    for (const node of sound) await desk.renew(node)
    await desk.enroll('open', { token: open })
    // The folder is whole again, and so is its next commit or backup.
    await refused((await openRoutes(copyOf(desk.dir))).enroll('used', { token: used }), 'credential-used')
  })
})

test('a known node that passed to its agent since does so again', async () => {
  const desk = await openRoutesOnCopy(template.dir)
  await desk.folder().editNodes(() => [{ name: 'a', target: 'a', via: 'ssh', role: 'worker', extraSans: [] }])
  const setBack = byCopy(desk.dir)
  const a = await desk.join('a')
  setBack()
  await desk.renew(a)
  expect(desk.folder().find('a').managedBy).toBe('agent')
})

test('a removed node does not come back by its host key, unless the operator records it anew', async () => {
  const first = await openRoutesOnCopy(template.dir)
  const desk = await openRoutes(first.dir, { attestors: [hostKeys, tokenAttestor(first.dir)] })
  const enroll = (name) => desk.enroll(name, { id: name }, { attestor: 'host-key' })
  for (const name of ['a', 'b']) await desk.join(name)
  const setBack = byCopy(desk.dir)
  later()
  await forgetNodes({ folder: desk.folder() }, ['a', 'b'])
  await desk.token('b')
  await enroll('b')
  setBack()
  await refused(enroll('a'), 'node-removed')
  await desk.renew(await desk.join('a'))
  await enroll('a')
})

test("a colleague's removal holds, though their checkout knew only an earlier key", async () => {
  const desk = await openRoutesOnCopy(template.dir)
  const old = await desk.join('a')
  const colleague = await openRoutes(copyOf(desk.dir))
  const a = await renewed(desk, old)
  const setBack = byCopy(desk.dir)
  later()
  await forgetNodes({ folder: colleague.folder() }, ['a'])
  copyOf(colleague.dir, desk.dir)
  await refused(desk.check(a), 'not-enrolled')
  setBack()
  await refused(desk.check(a), 'not-enrolled')
})

test("another cluster's files in the same place are given none of the records", async () => {
  const desk = await openRoutesOnCopy(template.dir)
  const a = await desk.join('a')
  copyOf((await initialised()).dir, desk.dir)
  await refused((await openRoutes(desk.dir)).check(a), 'not-enrolled')
  expect(desk.folder().nodes).toEqual([])
})

test('the records of the last release renew, and are kept from the first start on', async () => {
  const first = await openRoutesOnCopy(template.dir)
  const old = await first.join('a')
  const dir = copyOf(first.dir)
  const withoutNewFields = (field, value) => (['keys', 'given', 'provenAt'].includes(field) ? undefined : value)
  for (const path of ['credentials', 'nodes'].map((name) => join(dir, `state/${name}.jsonl`))) {
    const rewrite = (line) => JSON.stringify(JSON.parse(line), withoutNewFields)
    writeFileSync(path, readFileSync(path, 'utf8').replace(/.+/g, rewrite))
  }
  await openRoutes(dir)
  copyOf(template.dir, dir)
  const desk = await openRoutes(dir)
  await renewed(desk, old)
  await refused(desk.check(old), 'not-enrolled')
})

test('a certlet.yaml that cannot be written stops only the nodes that it has lost', async () => {
  const desk = await openRoutesOnCopy(template.dir)
  const old = await desk.join('a')
  const setBack = byCopy(desk.dir)
  const [a, b] = [await renewed(desk, old), await desk.join('b')]
  setBack()
  const editing = vi.spyOn(ClusterFolder.prototype, 'editNodes').mockRejectedValue(new Error('read-only'))
  onTestFinished(() => editing.mockRestore())
  await desk.renew(a)
  await refused(desk.renew(b), 'not-enrolled')
})

test('nothing of the local copies reaches a commit', async () => {
  const desk = await openRoutesOnCopy(template.dir)
  await desk.join('a')
  await inGit()(desk.dir)
  expect(readFileSync(join(desk.dir, '.certlet.local/enrollments.jsonl'), 'utf8')).toContain('"node":"a"')
  expect((await git(desk.dir, 'ls-files')).stdout).not.toContain('.certlet.local')
})

describe('an older copy on another machine', () => {
  test('knows a node by its later certificate, which ousts a thief who came first', async () => {
    const first = await openRoutesOnCopy(template.dir)
    const [old, token] = [await first.join('a'), await first.token('b')]
    const desk = await openRoutes(copyOf(first.dir))
    const between = await renewed(first, old)
    const [sound, b] = [await renewed(first, between), await first.enroll('b', { token })]

    const thief = await renewed(desk, old)
    await desk.check(between)
    await refused(desk.check(thief), 'not-enrolled')
    const second = await renewed(desk, between)
    await desk.check(sound)
    for (const node of [old, between, second]) await refused(desk.check(node), 'not-enrolled')
    await desk.renew(sound)
    await desk.check(b)
    await refused(desk.enroll('b', { token }), 'credential-revoked')
  })

  test("takes no certificate that is another node's, another CA's, without its key, or older than an enrollment", async () => {
    const [first, foreign] = [await openRoutesOnCopy(template.dir), await openRoutes((await initialised()).dir)]
    const [old, b] = [await first.join('a'), await first.join('b')]
    const desk = await openRoutes(copyOf(first.dir))
    await first.folder().editNodes((nodes) => nodes.map((node) => ({ ...node, extraSans: ['a'] })))
    const [lost, other, alien] = [await renewed(first, old), await renewed(first, b), await foreign.join('a')]
    for (const node of [{ ...other, name: 'a' }, alien, { ...lost, key: alien.key }]) {
      await refused(desk.check(node), 'not-enrolled')
    }
    later()
    await desk.join('a')
    await refused(desk.check(lost), 'not-enrolled')
  })
})
