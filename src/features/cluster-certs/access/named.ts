// From --control-plane to the entries that certlet logs in to.

import { checkNode } from '../../../core/folder/config/schema.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { withoutUndefined } from '../../../lib/collections.js'
import { InputError, tryOr } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { parseJump } from '../../../lib/transport/ssh/route.js'
import { type Endpoint, isGuestAgent } from '../../../lib/transport/transport.js'

export const NAME_A_CONTROL_PLANE = 'Name one that you can log in to, such as: --control-plane ops@cp-1.example.com.'

/** A user or a port in the text overrides `login`, and that overrides the folder's entry. */
export function namedControlPlanes(
  folder: ClusterFolder,
  typed: readonly string[],
  login: Partial<Endpoint>,
): NodeSpec[] {
  return typed.map((text) => {
    const { target, ...place } = isGuestAgent(login.via ?? 'ssh') ? { target: text } : parseHost(text)
    const given = { ...login, ...place }
    // With a login given, even a node that its agent manages can be reached.
    const { managedBy: _, ...entry } = findEntry(folder, target, given.port) ?? { name: 'control-plane', target }
    const wasByPod = 'via' in entry && entry.via === 'pod'
    const spec = checkNode({ ...entry, ...(wasByPod && { via: 'ssh', target }), ...given, role: 'control-plane' })
    // Until the host has shown its Node's name, it goes by what was typed.
    return 'role' in entry ? spec : { ...spec, name: text.slice(text.lastIndexOf('@') + 1).trim() }
  })
}

/** A host that is named for SSH may be in a cluster that is down. Its login then replaces the pods of the folder's entries. */
export function usableEntries(folder: ClusterFolder, named: readonly NodeSpec[] = []): readonly NodeSpec[] {
  const hasLoginModel = named.some(({ via }) => via !== 'pod' && !isGuestAgent(via))
  return hasLoginModel ? folder.nodes.filter(({ via }) => via !== 'pod') : folder.nodes
}

function parseHost(text: string): Pick<Endpoint, 'target' | 'user' | 'port'> {
  const parsed = tryOr(undefined, () => parseJump(text.trim()))
  if (parsed && !text.includes(','))
    return withoutUndefined({ target: parsed.host, user: parsed.user, port: parsed.port })
  const hint = 'Write it like ops@cp-1, 192.0.2.10:2222 or ops@[2001:db8::1]:2222. For several, repeat the flag.'
  throw new InputError('bad-flag', `--control-plane ${quoted(text)} is not [USER@]HOST[:PORT]`, hint)
}

/** The entry of this name, or else the only one at this address. */
function findEntry(folder: ClusterFolder, host: string, port: number | undefined): NodeSpec | undefined {
  const isAt = (spec: NodeSpec): boolean =>
    folder.addressesOf(spec).includes(host) && (port === undefined || port === (spec.port ?? 22))
  const [first, second] = folder.nodes.filter(isAt)
  return folder.find(host) ?? (second ? undefined : first)
}
