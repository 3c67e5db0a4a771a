import type { KeyObject } from 'node:crypto'
import { posix } from 'node:path'
import { KEY_OPTIONS, type RemoteNode } from '../../../core/node/remote-node.js'
import { badReply, type ErrorTexts, lastLine } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { tryOr } from '../../../lib/errors.js'
import type { KeyType } from '../../../lib/x509/keys.js'
import { requestedKey } from '../../../lib/x509/request.js'
import type { CaName, LeafName } from '../model.js'
import newKeysSource from './new-keys.sh?raw'

const errors: ErrorTexts = {
  'no-key': (detail) => [
    `openssl on the node could not make a key: ${lastLine(detail)}`,
    'Repair openssl on the node.',
  ],
}
const MAKE_KEYS: NodeScript = { entry: 'make_keys', uses: ['lock'], sources: [newKeysSource], errors }
const DISCARD_KEYS: NodeScript = { entry: 'discard_keys', sources: [newKeysSource] }
const FOLDER = /^new-[\da-f-]{36}$/
// Ten RSA-4096 keys can take a small machine a minute.
const TIMEOUTS = 4

interface NewKey {
  keyPath: string
  publicKey: KeyObject
}

/** Makes the keys side by side, in PKCS#8, and deletes those that an earlier call left unused. */
export async function makeKeys<Wanted extends { name: LeafName | CaName; keyType: KeyType }>(
  node: RemoteNode,
  wanted: readonly Wanted[],
): Promise<(Wanted & NewKey)[]> {
  const keys = wanted.map(({ name, keyType }) => `${name} ${KEY_OPTIONS[keyType]}`).join('\n')
  const isSlow = wanted.some(({ keyType }) => keyType.startsWith('rsa'))
  const reply = await node.run(MAKE_KEYS, { keys }, isSlow ? TIMEOUTS : 1)
  const folder = reply.text('folder') ?? ''
  if (!FOLDER.test(folder)) throw badReply('it names no folder for the new keys')
  return wanted.map((one) => {
    const publicKey = tryOr(undefined, () => requestedKey(reply.text(`request ${one.name}`) ?? ''))
    if (!publicKey) throw badReply(`it has no valid certificate request for ${one.name}`)
    return { ...one, publicKey, keyPath: `${node.settings.apiServerPkiDir}/certlet/${folder}/${one.name}.key` }
  })
}

/** Deletes new keys that will not be used. If that fails, the next renewal deletes them. */
export async function discardReplacements(
  node: RemoteNode,
  replacements: readonly { keyPath: string }[],
): Promise<void> {
  const folders = new Set(replacements.map(({ keyPath }) => posix.basename(posix.dirname(keyPath))))
  for (const folder of folders) if (FOLDER.test(folder)) await node.run(DISCARD_KEYS, { folder }).catch(() => {})
}
