import { createPrivateKey } from 'node:crypto'
import { cpSync, existsSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { apiBundle, certificatesIn, keepDialling, readOn, servedCluster, stageOf } from '../../support/ca-rotation.js'
import { cli, initialised, scratch } from '../../support/cli.js'
import { outcomes, statuses } from '../../support/cluster.js'

/** Kills certlet at the first command that it sends to the node in this stage. */
async function killIn(stage, certlet, line, node) {
  const running = certlet.start(line)
  const watch = () => stageOf(certlet) === stage && running.kill('SIGKILL')
  node.sshd.on('command', watch)
  const { signal } = await running
  node.sshd.off('command', watch)
  expect([signal, stageOf(certlet)]).toEqual(['SIGKILL', stage])
}

async function killAtRestart(certlet, line, node) {
  const [held, released] = ['held', 'released'].map((name) => join(node.root, name))
  const hold = `[ "$1" != restart ] || { : >${held}; until [ -e ${released} ]; do sleep 0.05; done; }`
  node.standIn('systemctl', `${hold}\nreal "$@"`)
  const running = certlet.start(line)
  await vi.waitFor(() => expect(existsSync(held)).toBe(true), 60_000)
  running.kill('SIGKILL')
  await running
  writeFileSync(released, '')
}

test('killed in each stage forward, it ends where it would have, and restarts each kubelet once', async () => {
  const { certlet, nodes, node, oldCa } = await servedCluster(2)
  const clients = [keepDialling(nodes, () => oldCa), keepDialling(nodes, () => apiBundle(node))]
  await killIn('publishing', certlet, 'pki rotate', node)
  await killIn('reissuing', certlet, 'pki rotate', node)
  await killAtRestart(certlet, 'pki rotate', nodes[1])
  expect(outcomes(await certlet.ok('pki rotate'))).toEqual(['skipped', 'rotated'])
  await killIn('retiring', certlet, 'pki rotate --finish', node)
  await certlet.ok('pki rotate --finish')
  await certlet.ok('pki rotate --finish')

  expect(await Promise.all(clients.map((stop) => stop()))).toEqual([['ok'], ['ok']])
  expect([nodes.map(({ restarts }) => restarts), await statuses(certlet)]).toEqual([
    [2, 2],
    ['ok', 'ok'],
  ])
  expect([certificatesIn(apiBundle(node)).length, readOn(node, 'kubelet-ca.key')]).toEqual([
    1,
    certlet.read('pki/kubelet-ca.key'),
  ])
})

test('so does an abort from the last stage', async () => {
  const { certlet, node, oldCa, oldKey } = await servedCluster(1)
  await certlet.ok('pki rotate')
  await killIn('retiring', certlet, 'pki rotate --finish', node)
  for (const stage of ['republishing', 'reverting', 'withdrawing'])
    await killIn(stage, certlet, 'pki rotate --abort', node)
  expect(await certlet.ok('pki rotate --abort')).toMatchObject({ ended: 'aborted' })
  expect([apiBundle(node), readOn(node, 'kubelet-ca.key'), node.restarts]).toEqual([oldCa, oldKey, 3])
  expect(await statuses(certlet)).toEqual(['ok'])
})

const KILL_AT_RENAME = `
const fs = require('node:fs')
const rename = fs.renameSync
let left = Number(process.env.RENAMES)
fs.renameSync = (from, to) => {
  if (/kubelet-ca|ca-rotation/.test(to) && left-- === 0) process.kill(process.pid, 'SIGKILL')
  rename(from, to)
}
require('node:module').syncBuiltinESMExports()
`

test('killed between any two writes to the folder, it ends with the same files and loses no key', async () => {
  const original = await initialised()
  const preload = join(scratch(), 'kill.cjs')
  writeFileSync(preload, KILL_AT_RENAME)
  let renames = 0
  for (; ; renames++) {
    const certlet = cli()
    cpSync(original.dir, certlet.dir, { recursive: true })
    const env = { NODE_OPTIONS: `--require ${preload}`, RENAMES: String(renames) }
    if ((await certlet.run('pki rotate', env)).signal !== 'SIGKILL') break
    expect((await certlet.ok('pki rotate')).rotation.stage).toBe('overlap')

    const [fresh, old] = certificatesIn(certlet.read('pki/kubelet-ca.crt'))
    const kept = `kubelet-ca.key.${old.fingerprint256.replaceAll(':', '').toLowerCase().slice(0, 16)}`
    const files = readdirSync(join(certlet.dir, 'pki')).filter((name) => !name.endsWith('.tmp'))
    expect(files).toEqual(['kubelet-ca-chain.crt', 'kubelet-ca.crt', 'kubelet-ca.key', kept])
    expect(certlet.read(`pki/${kept}`)).toBe(original.read('pki/kubelet-ca.key'))
    expect(fresh.checkPrivateKey(createPrivateKey(certlet.read('pki/kubelet-ca.key')))).toBe(true)
  }
  expect(renames).toBeGreaterThan(6)
})
