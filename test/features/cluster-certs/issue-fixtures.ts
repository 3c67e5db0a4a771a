// Nodes that are only a folder of files, with certificates that openssl made.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { onTestFinished } from 'vitest'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { connectTo } from '../../support/local-node.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

export const PKI = '/etc/kubernetes/pki'
const base64 = (text) => Buffer.from(text).toString('base64')

export const makeCa = (options = {}) =>
  opensslCertificate({ subject: '/CN=kubernetes', days: 3650, extensions: CA_EXTENSIONS, ...options })

export const makeClient = (issuer, subject, options = {}) =>
  opensslCertificate({ subject, issuer, extensions: ['extendedKeyUsage=clientAuth'], ...options })

/** `leaves` maps a name to `{ pem, key }`, with any fields of the leaf. A kubeconfig embeds them, after another user's key. */
export async function folderNode(name, { ca, caKey = undefined, leaves = {}, facts = {} }) {
  const root = mkdtempSync(join(tmpdir(), 'certlet-issue-'))
  onTestFinished(() => rmSync(root, { recursive: true, force: true }))
  const write = (path, text) => {
    mkdirSync(dirname(root + path), { recursive: true })
    writeFileSync(root + path, text)
    return path
  }
  const store = (leafName, { pem, key }) => {
    if (!leafName.endsWith('.conf')) {
      const [certificatePath, keyPath] = [write(`${PKI}/${leafName}.crt`, pem), write(`${PKI}/${leafName}.key`, key)]
      return { path: certificatePath, storage: { kind: 'files', certificatePath, keyPath } }
    }
    const user = (user, key) =>
      `- name: ${user}\r\n  user:\r\n    client-certificate-data: ${base64(pem)}\r\n    client-key-data: "${base64(key)}"\r\n`
    const path = write(`/etc/kubernetes/${leafName}`, `users:\r\n${user('other', 'no key')}${user('own', key)}`)
    return { path, storage: { kind: 'embedded', kubeconfig: path } }
  }
  const key = caKey && { path: write(`${PKI}/ca.key`, caKey), matches: true }
  const pki = {
    facts: { hasOpenssl: true, clockSkewMs: 0, ...facts },
    cas: [{ name: 'ca', path: `${PKI}/ca.crt`, certificates: parseCertificates(ca.pem), key }],
    components: [],
    pkiFolder: PKI,
    keptKeys: [],
    leaves: Object.entries(leaves).map(([leafName, pair]) => {
      return { name: leafName, ca: 'ca', chain: parseCertificates(pair.pem), ...store(leafName, pair), ...pair.fields }
    }),
  }
  const scripts = { count: 0, running: 0, mostAtOnce: 0, printed: '', isDown: false }
  const intercept = async (script, send) => {
    if (scripts.isDown) throw new Error(`${name} is down`)
    scripts.count++
    scripts.mostAtOnce = Math.max(scripts.mostAtOnce, ++scripts.running)
    const result = await send(script)
    scripts.running--
    scripts.printed += result.stdout + result.stderr
    return result
  }
  const env = { PATH: process.env.PATH, CERTLET_SANDBOX_ROOT: root }
  const node = await connectTo({ name, env, kubeletPort: 10250 }, { intercept })
  return { node, pki, root, write, scripts }
}
