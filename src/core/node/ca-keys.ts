import { namesOf } from '../../lib/collections.js'
import type { RemoteNode } from './remote-node.js'

export const CA_KEY_FILE = 'kubelet-ca.key'
export const CA_KEY_DRAFT = `.${CA_KEY_FILE}.new`
const SET_ASIDE = /^kubelet-ca\.key\.replaced-\d+$/

export type CaKeyFile = Awaited<ReturnType<typeof listCaKeys>>[number]

/** Only files with names that certlet gives. */
export async function listCaKeys(node: RemoteNode) {
  const reply = await node.run({ entry: 'list_ca_keys', uses: ['ca-keys'] })
  return reply
    .all('file')
    .filter((name) => name === CA_KEY_FILE || name === CA_KEY_DRAFT || SET_ASIDE.test(name))
    .map((name) => ({
      name,
      /** Null if openssl could not read the key; undefined on a node without openssl. */
      publicKey: reply.publicKey(`${name} public-key`),
      /** The certificates in the matching .crt file. */
      certificates: reply.certificates(`${name} certificates`),
    }))
}

/** The key's text is undefined if there is no such file. The reply also has the node's certificates. */
export async function fetchCaKey(node: RemoteNode, name = CA_KEY_FILE) {
  node.requirePrivateInput('the CA key', 'Reach the node over SSH.')
  const { OneTimeKey } = await import('./seal.js')
  const key = await OneTimeKey.generate()
  const reply = await node.run({ entry: 'read_ca_key', uses: ['ca-copy'] }, { peer_key: key.publicPem, key_file: name })
  return { reply, text: key.secretIn(reply, 'ca-key') }
}

export async function deleteCaKeys(node: RemoteNode, files: readonly CaKeyFile[]): Promise<void> {
  if (files.length > 0)
    await node.run({ entry: 'remove_ca_keys', uses: ['ca-keys'] }, { files: namesOf(files).join(' ') })
}
