// A node with kubeadm's kinds of files, and replacements for them. No process reads them.
import { generateKeyPairSync } from 'node:crypto'
import { chmodSync, readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { applyChange } from '../../../../src/core/node/apply-change.js'
import { replacementFiles } from '../../../../src/features/cluster-certs/files/replacement-files.js'
import { DAY } from '../../../../src/lib/duration.js'
import { CertletError } from '../../../../src/lib/errors.js'
import { issueLeaf, makeCa } from '../../../../src/lib/x509/issue.js'
import { keyToPem } from '../../../../src/lib/x509/keys.js'
import { snapshot } from '../../../support/cli.js'
import { put } from '../../../support/kubelet-files.js'
import { connectTo, sandboxNode } from '../../../support/local-node.js'

export const PKI = '/etc/kubernetes/pki'
export const LOGIN = '/var/lib/kubelet/pki/kubelet-client-current.pem'
export const failingProof = { prove: () => Promise.reject(new CertletError('not-proven', 'not proven', '')) }
export const base64 = (text) => Buffer.from(text).toString('base64')

const newKey = () => generateKeyPairSync('ec', { namedCurve: 'P-256' })

export function newCa() {
  const key = newKey().privateKey
  return { key, certificate: makeCa(key, { now: new Date(Date.now() - 100 * DAY) }) }
}

export const CA = newCa()

export function newPair({ daysLeft = 30, names = ['a'], ca = CA } = {}) {
  const { privateKey, publicKey } = newKey()
  const now = new Date(Date.now() + (daysLeft - 30) * DAY)
  const certificate = issueLeaf(ca, { nodeName: 'a', names, lifetimeMs: 30 * DAY, publicKey, now })
  return { certificate, pem: certificate.pem, key: keyToPem(privateKey) }
}

export const embedded = ({ pem, key }) =>
  `    client-certificate-data: ${base64(pem)}\n    client-key-data: ${base64(key)}\n`
export const kubeconfig = (login) => `apiVersion: v1\nkind: Config\nusers:\n- name: me\n  user:\n${login}`

export async function filesScene(connection = {}) {
  const node = await sandboxNode()
  const remote = await connectTo(node, connection)
  const path = (file) => join(node.root, file)
  const cas = [{ name: 'ca', certificates: [CA.certificate] }]
  const pki = { facts: { kubelet: {}, clockSkewMs: 0 }, cas, leaves: [] }
  const write = (file, text, mode = 0o600) => {
    put(node, file, text)
    chmodSync(path(file), mode)
  }
  const addLeaf = (name, storage, { certificate }) => {
    const leaf = { name, storage, chain: [certificate], ca: 'ca' }
    pki.leaves.push(leaf)
    return leaf
  }
  const transaction = (replacements, fields = {}) => ({
    kind: 'cluster-certs',
    conflict: 'changed-meanwhile',
    ...replacementFiles(pki, replacements),
    activate: [['true']],
    timeouts: 1,
    ...fields,
  })
  return {
    ...{ node, remote, pki, path, write, addLeaf, transaction },
    read: (file) => readFileSync(path(file), 'utf8'),
    files: () => ({ etc: snapshot(path('etc/kubernetes')), kubelet: snapshot(path('var/lib/kubelet')) }),
    addPair(name, pair, stem = `${PKI}/${name}`) {
      write(`${stem}.crt`, pair.pem, 0o644)
      write(`${stem}.key`, pair.key)
      return addLeaf(name, { kind: 'files', certificatePath: `${stem}.crt`, keyPath: `${stem}.key` }, pair)
    },
    addKubeconfig(name, pair, text = kubeconfig(embedded(pair))) {
      write(`/etc/kubernetes/${name}`, text)
      return addLeaf(name, { kind: 'embedded', kubeconfig: `/etc/kubernetes/${name}` }, pair)
    },
    addRotatedLogin(pair) {
      const dated = LOGIN.replace('current', '2020-01-01-00-00-00')
      write(dated, pair.pem + pair.key)
      symlinkSync(path(dated), path(LOGIN))
      return addLeaf('kubelet.conf', { kind: 'files', certificatePath: LOGIN, keyPath: LOGIN }, pair)
    },
    replacement(leaf, pair) {
      const keyPath = `${PKI}/certlet/new-1/${leaf.name}.key`
      write(keyPath, pair.key)
      return { leaf, chain: [pair.certificate], keyPath }
    },
    apply: (replacements, change = {}, fields = {}) =>
      applyChange(
        {
          node: remote,
          transaction: transaction(replacements, fields),
          prove: async () => {},
          proveReverted: async () => {},
          stuck: ({ path, backup }) => new CertletError('stuck', `${path} ${backup}`, ''),
          ...change,
        },
        { step() {} },
      ),
  }
}

/** The files without certlet's own folder. */
export function withoutStore({ etc, kubelet }) {
  const { certlet, ...pki } = etc.pki ?? {}
  return { etc: { ...etc, pki }, kubelet }
}
