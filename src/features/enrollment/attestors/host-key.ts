import { createPublicKey, type KeyObject, verify } from 'node:crypto'
import ssh2 from 'ssh2'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { Refusal } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import { describeIdentity } from '../../../lib/transport/failures.js'
import { HOST_KEY_TYPES, keyLine } from '../../../lib/transport/ssh/wire.js'
import { hashForHostKey } from '../protocol.js'
import type { Attestor } from './attestor.js'

const MIN_RSA_BITS = 2048

/** Admits a node of the inventory that has signed the statement with the SSH host key pinned for it. */
export function hostKeyAttestor(live: LiveFolder): Attestor {
  return {
    name: 'host-key',
    challenged: true,
    describe: () => ({}),
    async attest({ entry, evidence, statement }) {
      const { folder } = await live.current()
      const pinned = entry && pinnedKey(folder, entry)
      const signature = pinned && evidence[pinned]
      const key = pinned && signature && publicKeyFrom(pinned)
      if (!key || !verify(hashForHostKey(key), statement, key, Buffer.from(signature, 'base64'))) throw notProven()
      // The client has proved that it holds the key, so from here on a refusal may give details.
      refuseWeak(key)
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
  try {
    const parsed = ssh2.utils.parseKey(line)
    return parsed instanceof Error ? undefined : createPublicKey(parsed.getPublicPEM())
  } catch {
    return undefined
  }
}

function refuseWeak(key: KeyObject): void {
  const bits = key.asymmetricKeyDetails?.modulusLength ?? MIN_RSA_BITS
  if (bits >= MIN_RSA_BITS) return
  throw new Refusal(
    403,
    'weak-host-key',
    `the pinned host key is RSA of ${bits} bits, fewer than ${MIN_RSA_BITS}`,
    "Put the line of the node's ssh_host_ed25519_key.pub under hostKey in its entry in certlet.yaml.",
  )
}

/** One refusal for an unknown name, a missing pin, another key and a bad signature, so that it reveals nothing. */
const notProven = () =>
  new Refusal(
    403,
    'host-key-refused',
    'the request is not signed by a host key that is pinned for this name',
    "Check the node's name, and that its entry in certlet.yaml has the line of its ssh_host_ed25519_key.pub under hostKey.",
  )

const sharedKey = () =>
  new Refusal(
    403,
    'shared-host-key',
    'this host key is pinned for several nodes, so it proves none of them',
    'Give each machine host keys of its own, and put the new public key under hostKey in its entry in certlet.yaml.',
  )
