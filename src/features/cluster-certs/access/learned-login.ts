// How certlet logs in to a node that it knows only from its Node: the same way as to the named control plane.
import { existsSync } from 'node:fs'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import type { SshConfig } from '../../../lib/transport/ssh/config.js'

/** Undefined without a control plane to copy. */
export async function learnedLogins(model: NodeSpec | undefined) {
  if (!model) return undefined
  const config = new (await import('../../../lib/transport/ssh/config.js')).SshConfig()
  return (node: KubeNode): NodeSpec => learnedSpec(config, model, node)
}

/** A flag comes first, then what ~/.ssh/config has for the node, then what it has for the control plane. */
export function learnedSpec(config: SshConfig, model: NodeSpec, { name, internalIp, kubeletPort }: KubeNode): NodeSpec {
  const isAlias = config.resolve({ host: name }).host !== name
  const target = isAlias ? name : (internalIp ?? name)
  const copied = config.resolve({ ...model, host: model.target })
  const own = config.resolve({ host: target, fallbackUser: copied.user })
  const hasOwnRoute = isAlias || own.proxyJump !== undefined || own.proxyCommand !== undefined
  const key = copied.identityFiles.find((path) => !own.identityFiles.includes(path) && existsSync(path))
  // An entry has room for one jump host.
  const jump = copied.proxyJump?.includes(',') ? undefined : copied.proxyJump
  return {
    // The control plane's own folders and restart command are likely the others' too.
    ...model,
    name,
    target,
    role: 'worker',
    extraSans: [],
    ...(kubeletPort && { kubeletPort }),
    via: model.via === 'local' ? 'ssh' : model.via,
    user: model.user ?? own.user,
    port: model.port ?? (hasOwnRoute || own.port !== 22 ? undefined : copied.port),
    identity: model.identity ?? (isAlias ? undefined : key),
    bastion: model.bastion ?? (hasOwnRoute ? undefined : jump),
  }
}
