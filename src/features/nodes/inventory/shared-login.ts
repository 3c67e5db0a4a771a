import { isDeepStrictEqual } from 'node:util'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec, Role } from '../../../core/folder/model.js'
import type { Fields } from './model.js'

const LOGIN = ['via', 'user', 'port', 'identity', 'sudo', 'bastion', 'bastionUser', 'bastionPort'] as const

/** The login for a new Node, which has none: the settings that all recorded nodes share, or all those of its role. */
export function sharedLogins(recorded: readonly NodeSpec[]): Record<Role, Fields> {
  const bySsh = recorded.filter((node) => hasLogin(node) && (node.via === 'ssh' || node.via === 'openssh'))
  const forRole = (role: Role): Fields => ({ ...agreed(bySsh), ...agreed(bySsh.filter((node) => node.role === role)) })
  return { worker: forRole('worker'), 'control-plane': forRole('control-plane') }
}

function agreed([first, ...rest]: readonly NodeSpec[]): Fields {
  const isShared = (field: (typeof LOGIN)[number]): boolean =>
    first?.[field] !== undefined && rest.every((node) => isDeepStrictEqual(node[field], first[field]))
  return Object.fromEntries(LOGIN.filter(isShared).map((field) => [field, first?.[field]]))
}
