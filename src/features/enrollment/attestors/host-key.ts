import { createPublicKey, type KeyObject, sign, verify } from 'node:crypto'
import { readdir } from 'node:fs/promises'
import { join } from 'node:path'
import ssh2 from 'ssh2'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { readPemFile } from '../../../core/folder/pem-file.js'
import { forbidden } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import { codeOf, InputError, messageOf, tryOr } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { describeIdentity } from '../../../lib/transport/failures.js'
import { inspectKey, publicKeyOf, readPrivateKey } from '../../../lib/transport/ssh/key-format.js'
import { HOST_KEY_TYPES, keyLine, keyTypeOf } from '../../../lib/transport/ssh/wire.js'
import type { Attestor, Prover } from './attestor.js'

const MIN_RSA_BITS = 2048
const SSH_DIR = '/etc/ssh'
const HINT = 'Run as root, and give --host-key a private host key such as /etc/ssh/ssh_host_ed25519_key.'

/** The hash with which an SSH host key signs a statement. Ed25519 has its own built in. */
const hashForHostKey = (key: KeyObject): string | null => (key.asymmetricKeyType === 'ed25519' ? null : 'sha512')

/** Admits a node of the inventory that has signed the statement with the SSH host key pinned for it. */
export function hostKeyAttestor(live: LiveFolder): Attestor {
  return {
    name: 'host-key',
    challenged: true,
    async attest({ entry, evidence, statement }) {
      const { folder } = await live.current()
      const pinned = entry && pinnedKey(folder, entry)
      const signature = pinned && evidence[pinned]
      const key = pinned && signature && tryOr(undefined, () => publicKeyFrom(pinned))
      if (!key || !verify(hashForHostKey(key), statement, key, Buffer.from(signature, 'base64'))) throw notProven()
      // The client has proved that it holds the key, so from here on a refusal may give details.
      const bits = key.asymmetricKeyDetails?.modulusLength ?? MIN_RSA_BITS
      if (bits < MIN_RSA_BITS) throw weakKey(bits)
      if (folder.nodes.some((other) => other.name !== entry.name && pinnedKey(folder, other) === pinned))
        throw sharedKey()
      return { subject: `host-key:${describeIdentity(pinned)}`, names: [] }
    },
  }
}

/** In canonical form. Undefined if the pin is not a host key, as with a transport other than SSH. */
function pinnedKey(folder: ClusterFolder, node: NodeSpec): string | undefined {
  const [type = '', blob] = (node.hostKey ?? folder.state.get(node.name).pin ?? '').split(' ')
  return blob && HOST_KEY_TYPES.includes(type) ? keyLine(Buffer.from(blob, 'base64')) : undefined
}

function publicKeyFrom(line: string): KeyObject | undefined {
  const parsed = ssh2.utils.parseKey(line)
  return parsed instanceof Error ? undefined : createPublicKey(parsed.getPublicPEM())
}

/** One refusal for an unknown name, a missing pin, another key and a bad signature, so that it reveals nothing. */
const notProven = () =>
  forbidden(
    'host-key-refused',
    'the request is not signed by a host key that is pinned for this name',
    "Check the node's name, and that its entry in certlet.yaml has the line of its ssh_host_ed25519_key.pub under hostKey.",
  )

const weakKey = (bits: number) =>
  forbidden(
    'weak-host-key',
    `the pinned host key is RSA of ${bits} bits, fewer than ${MIN_RSA_BITS}`,
    "Put the line of the node's ssh_host_ed25519_key.pub under hostKey in its entry in certlet.yaml.",
  )

const sharedKey = () =>
  forbidden(
    'shared-host-key',
    'this host key is pinned for several nodes, so it proves none of them',
    'Give each machine host keys of its own, and put the new public key under hostKey in its entry in certlet.yaml.',
  )

/**
 * The node cannot know which of its keys is pinned, so each one signs: the evidence maps "TYPE BASE64" to a signature.
 * With no `paths`, the keys are the ssh_host_*_key files of `sshDir`.
 */
export async function hostKeyProver(paths: string[], sshDir = SSH_DIR): Promise<Prover> {
  const keys = paths.length > 0 ? paths.map(readHostKey) : await keysIn(sshDir)
  return {
    attestor: 'host-key',
    prove: async (statement) =>
      Object.fromEntries(
        keys.map(({ line, key }) => [line, sign(hashForHostKey(key), statement, key).toString('base64')]),
      ),
  }
}

/** A key that cannot be used, such as an old DSA key, is skipped unless it is the only one. */
async function keysIn(dir: string) {
  const files = (await readdir(dir).catch(() => [])).filter((file) => /^ssh_host_.+_key$/.test(file)).sort()
  let failure: unknown = new InputError('no-host-key', `there is no SSH host key in ${printable(dir)}`, HINT)
  const keys = []
  for (const file of files) {
    try {
      keys.push(readHostKey(join(dir, file)))
    } catch (error) {
      failure = error
    }
  }
  if (keys.length === 0) throw failure
  return keys
}

function readHostKey(path: string): { line: string; key: KeyObject } {
  const unusable = (reason: string) => new InputError('bad-host-key', `the host key ${printable(path)} ${reason}`, HINT)
  let text: string
  try {
    text = readPemFile(path)
  } catch (error) {
    throw unusable(`cannot be read: ${codeOf(error) ?? messageOf(error)}`)
  }
  const key = readPrivateKey(text, undefined)
  if (!key) throw unusable(inspectKey(text).encrypted ? 'needs a passphrase' : 'is not a private key')
  const line = publicKeyOf(key)
  if (!line || !HOST_KEY_TYPES.includes(keyTypeOf(line))) throw unusable('is not an Ed25519, ECDSA or RSA key')
  return { line, key }
}
