// How certlet reaches a Node that the folder does not list.
import { isDeepStrictEqual } from 'node:util'
import type { KubeNode } from '../../lib/kube/nodes.js'
import type { Endpoint } from '../../lib/transport/transport.js'
import { nodeDefaults } from './config/schema.js'
import { hasLogin, usesSigner } from './managers.js'
import type { NodeSpec, Role } from './model.js'

const LOGIN = ['via', 'user', 'port', 'identity', 'sudo', 'bastion', 'bastionUser', 'bastionPort'] as const
/** The others need a target that a Node does not give. */
const INHERITED: readonly Endpoint['via'][] = ['ssh', 'openssh', 'pod']

type Login = Partial<Pick<Endpoint, (typeof LOGIN)[number]>>
type FoundNode = Pick<KubeNode, 'name' | 'controlPlane'> & Partial<Pick<KubeNode, 'internalIp' | 'kubeletPort'>>

/** The login for a new Node, which has none: the settings that all recorded nodes share, or all those of its role. */
export function sharedLogins(recorded: readonly NodeSpec[]): Record<Role, Login> {
  const models = recorded.filter((node) => hasLogin(node) && INHERITED.includes(node.via))
  const forRole = (role: Role): Login => ({ ...agreed(models), ...agreed(models.filter((node) => node.role === role)) })
  return { worker: forRole('worker'), 'control-plane': forRole('control-plane') }
}

function agreed([first, ...rest]: readonly NodeSpec[]): Login {
  const isShared = (field: (typeof LOGIN)[number]): boolean =>
    first?.[field] !== undefined && rest.every((node) => isDeepStrictEqual(node[field], first[field]))
  return Object.fromEntries(LOGIN.filter(isShared).map((field) => [field, first?.[field]]))
}

export const roleOf = (node: FoundNode | undefined): Role => (node?.controlPlane ? 'control-plane' : 'worker')

/** A temporary entry that reaches the Node by pod. */
export function podEntry(node: FoundNode): NodeSpec {
  const { name, kubeletPort } = node
  return { name, ...nodeDefaults(name), role: roleOf(node), via: 'pod', ...(kubeletPort && { kubeletPort }) }
}

/**
 * Returns a function that gives a temporary entry with the recorded nodes' login, if they share one. Over SSH its
 * target is the Node's own claim, so send it no secret.
 */
export function entriesForNodes({ nodes }: { nodes: readonly NodeSpec[] }): (node: FoundNode) => NodeSpec | undefined {
  // Without a signer or pods, a Node may have been left out of the folder on purpose.
  if (!nodes.some((spec) => usesSigner(spec) || spec.via === 'pod')) return () => undefined
  const logins = sharedLogins(nodes)
  return (node) => {
    const login = logins[roleOf(node)]
    if (login.via === undefined) return undefined
    return login.via === 'pod' ? podEntry(node) : { ...podEntry(node), ...login, target: node.internalIp ?? node.name }
  }
}
