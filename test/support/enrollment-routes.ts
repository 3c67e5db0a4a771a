import { createPublicKey, sign, X509Certificate } from 'node:crypto'
import { cpSync, existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Registry } from 'prom-client'
import { expect } from 'vitest'
import { ClusterFolder } from '../../src/core/folder/folder.js'
import { LiveFolder } from '../../src/core/service/live-folder.js'
import { Metrics } from '../../src/core/service/metrics.js'
import { tokenAttestor } from '../../src/features/enrollment/attestors/token.js'
import { ROUTES, statement } from '../../src/features/enrollment/protocol.js'
import { openEnrollment } from '../../src/features/enrollment/service/routes.js'
import { createToken } from '../../src/features/enrollment/tokens.js'
import { HOUR } from '../../src/lib/duration.js'
import { generateKey } from '../../src/lib/x509/keys.js'
import { makeRequest } from '../../src/lib/x509/request.js'
import { scratch } from './cli.js'

export const SOURCE = '192.0.2.10'

export const claiming = (addresses, dialled = []) => ({
  interfaces: addresses.map((address) => ({ address, device: 'eth0', temporary: false })),
  dialled,
})

export const sansOf = ({ chain }) =>
  new X509Certificate(chain).subjectAltName
    .split(', ')
    .map((entry) => entry.replace(/^[^:]+:/, ''))
    .filter((name) => !['localhost', '127.0.0.1', '0:0:0:0:0:0:0:1'].includes(name))

/** Believes everyone, as a cloud's attestor believes its documents: the evidence is the identity. */
export const trustingAttestor = {
  name: 'aws',
  challenged: true,
  attest: ({ evidence: { id, target } }) => ({ subject: id, once: id, names: target ? [target] : [], target }),
}

export const hostKeys = { name: 'host-key', attest: ({ evidence }) => ({ subject: evidence.id, names: [] }) }

export const refused = (promise, code) => expect(promise).rejects.toMatchObject({ code })

export function openRoutesOnCopy(template, options) {
  const dir = scratch()
  cpSync(template, dir, { recursive: true })
  return openRoutes(dir, options)
}

/** The service's decisions on a folder, with no network between. */
export async function openRoutes(dir, options = {}) {
  const [logs, metrics] = [[], new Registry()]
  const settings = {
    live: await LiveFolder.open(dir),
    attestors: [tokenAttestor(dir), trustingAttestor],
    ...{ maxRenewals: 10, settleMs: 0, allowCidrs: [], clients: undefined, ...options },
    log: (level, event, fields) => logs.push({ level, event, ...fields }),
  }
  const { routes } = await openEnrollment(settings, new Metrics(metrics, 'enrollment'))
  const call = (route, body, source = SOURCE) => routes[ROUTES[route]]({ body, source })
  const challenge = async () => (await call('challenge', {})).challenge
  const token = async (name, given = {}) => (await createToken(dir, { name, ttlMs: HOUR, given })).token

  /** Resolves to the grant, with the key beside it. */
  async function enroll(name, evidence, { source, key, ...fields } = {}) {
    key ??= await generateKey('p256')
    const payload = { attestor: 'token', name, request: makeRequest(key), claims: claiming([]), ...fields }
    return { ...(await call('enroll', { payload: JSON.stringify(payload), evidence }, source)), key }
  }

  async function signed(route, { name, key }, fields) {
    const payload = JSON.stringify({ name, challenge: await challenge(), claims: claiming([]), holds: [], ...fields })
    const publicKey = createPublicKey(key).export({ type: 'spki', format: 'der' }).toString('base64')
    const signature = sign('sha256', statement(route, payload), key).toString('base64')
    return { payload, evidence: { publicKey, signature } }
  }

  const check = async (node, { source, ...fields } = {}) =>
    call('check', await signed('check', node, { certificate: node.chain, ...fields }), source)

  async function renew(node, { source, ...fields } = {}) {
    const key = await generateKey('p256')
    return {
      ...(await call('renew', await signed('renew', node, { request: makeRequest(key), ...fields }), source)),
      key,
    }
  }

  async function join(name, fields) {
    const node = await enroll(name, { token: await token(name) }, fields)
    await check(node, fields)
    return node
  }

  const folder = () => ClusterFolder.open(dir)
  return { dir, logs, metrics, folder, call, challenge, token, enroll, signed, check, renew, join }
}

export function ledgerOf(dir) {
  const path = join(dir, 'state/ledger.jsonl')
  return existsSync(path)
    ? readFileSync(path, 'utf8')
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line))
    : []
}
