import { copyFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execaSync } from 'execa'
import { expect, test } from 'vitest'
import { hostKeyAttestor, hostKeyProver } from '../../../src/features/enrollment/attestors/host-key.js'
import { statement } from '../../../src/features/enrollment/protocol.js'
import { folderWith } from '../../core/folder/support.js'
import { keygen } from '../../lib/transport/keygen.js'
import { scratch } from '../../support/cli.js'

const SAID = statement('enroll', '{"name":"a"}')
const own = keygen()
const other = keygen()
const proofOf = async (keys, said = SAID) => (await hostKeyProver(keys.map(({ path }) => path))).prove(said)

/** `nodes` maps each name to its entry's `hostKey` and its remembered `pin`. */
async function attestorFor(nodes) {
  const entries = Object.entries(nodes).map(([name, { hostKey }]) => ({ name, target: name, hostKey }))
  const folder = folderWith(`version: 1\nnodes: ${JSON.stringify(entries)}\n`)
  for (const [name, { pin }] of Object.entries(nodes)) await folder.state.update(name, { pin })
  const attestor = hostKeyAttestor({ current: async () => ({ folder }) })
  return (name, evidence) =>
    attestor.attest({ name, entry: folder.find(name), evidence, statement: SAID, source: '192.0.2.1' })
}

test.each([
  ['Ed25519', ['ed25519']],
  ['P-256', ['ecdsa']],
  ['P-384', ['ecdsa', '', '-b', '384']],
  ['P-521', ['ecdsa', '', '-b', '521']],
  ['RSA', ['rsa']],
  ['P-256 in PEM', ['ecdsa', '', '-m', 'PEM']],
])('a pinned %s key admits its node, whatever other keys it has', async (_, options) => {
  const pinned = keygen(...options)
  const attest = await attestorFor({ a: { hostKey: pinned.key } })
  const fingerprint = execaSync('ssh-keygen', ['-lf', `${pinned.path}.pub`]).stdout.split(' ')[1]
  expect(await attest('a', await proofOf([other, pinned]))).toEqual({
    subject: `host-key:${pinned.key.split(' ')[0]} ${fingerprint}`,
    names: [],
  })
})

test('the pin of first contact serves, unless the entry names a key', async () => {
  const third = keygen()
  const attest = await attestorFor({ a: { pin: own.key }, b: { pin: other.key, hostKey: third.key } })
  await expect(attest('a', await proofOf([own]))).resolves.toBeDefined()
  await expect(attest('b', await proofOf([third]))).resolves.toBeDefined()
  await expect(attest('b', await proofOf([other]))).rejects.toMatchObject({ code: 'host-key-refused' })
})

test('whoever lacks the pinned key gets one and the same refusal', async () => {
  const damaged = keygen().key.slice(0, 50)
  const attest = await attestorFor({
    a: { hostKey: own.key },
    b: { hostKey: other.key },
    unpinned: {},
    local: { pin: 'machine 0123' },
    damaged: { hostKey: damaged },
  })
  const proof = await proofOf([own])
  const attempts = [
    ['b', proof],
    ['unknown', proof],
    ['unpinned', proof],
    ['local', { 'machine 0123': proof[own.key] }],
    ['damaged', { [`${damaged}==`]: proof[own.key] }],
    ['b', { [other.key]: proof[own.key] }],
    ['a', {}],
    ['a', { [own.key]: '!' }],
    ['a', await proofOf([own], statement('enroll', '{"name":"a","request":"another"}'))],
    ['a', await proofOf([own], statement('renew', '{"name":"a"}'))],
  ]
  const outcomes = await Promise.all(attempts.map(([name, evidence]) => attest(name, evidence).catch((error) => error)))
  for (const outcome of outcomes) expect(outcome).toMatchObject({ status: 403, code: 'host-key-refused' })
  expect(new Set(outcomes.map(({ message, hint }) => message + hint)).size).toBe(1)
})

test('a key that two nodes share admits neither, however it is spelled, and only its holder is told', async () => {
  const image = keygen('ecdsa')
  const attest = await attestorFor({ a: { hostKey: image.key.replace(/=+$/, '') }, b: { pin: image.key } })
  for (const name of ['a', 'b']) {
    await expect(attest(name, await proofOf([image]))).rejects.toMatchObject({ code: 'shared-host-key' })
    await expect(attest(name, await proofOf([other]))).rejects.toMatchObject({ code: 'host-key-refused' })
  }
})

test('a short RSA key admits nobody', async () => {
  const weak = keygen('rsa', '', '-b', '1024')
  const attest = await attestorFor({ a: { hostKey: weak.key } })
  await expect(attest('a', await proofOf([weak]))).rejects.toMatchObject({ code: 'weak-host-key' })
})

test("with no path, the prover signs with every usable host key of SSH's folder", async () => {
  const dir = scratch()
  await expect(hostKeyProver([], dir)).rejects.toMatchObject({ code: 'no-host-key' })
  writeFileSync(join(dir, 'ssh_host_dsa_key'), 'nothing')
  await expect(hostKeyProver([], dir)).rejects.toMatchObject({ code: 'bad-host-key' })
  const ecdsa = keygen('ecdsa')
  copyFileSync(own.path, join(dir, 'ssh_host_ed25519_key'))
  copyFileSync(ecdsa.path, join(dir, 'ssh_host_ecdsa_key'))
  copyFileSync(other.path, join(dir, 'id_ed25519'))
  expect(Object.keys(await (await hostKeyProver([], dir)).prove(SAID))).toEqual([ecdsa.key, own.key])
})

test.each([
  [`${own.path}.pub`, 'is not a private key'],
  [`${own.path}.absent`, 'cannot be read: ENOENT'],
  [keygen('ed25519', 'a passphrase').path, 'needs a passphrase'],
])('a named key that cannot be used is refused (%#)', async (path, reason) => {
  const refusal = { exitCode: 2, message: `the host key ${path} ${reason}` }
  await expect(hostKeyProver([own.path, path])).rejects.toMatchObject(refusal)
})
