// How certlet logs in to a node that it knows only from its Node: the same way as to the named control plane.
import { existsSync } from 'node:fs'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import type { SshConfig } from '../../../lib/transport/ssh/config.js'

/** Each search of known_hosts hashes all its lines, so a few Nodes stand for all. */
const SAMPLE_SIZE = 10

/** Returns a function that gives the entry for one of `nodes`. */
export async function learnedLogins(model: NodeSpec, nodes: readonly KubeNode[], home?: string) {
  const [{ SshConfig }, { HostKeys }] = await Promise.all([
    import('../../../lib/transport/ssh/config.js'),
    import('../../../lib/transport/ssh/host-keys.js'),
  ])
  const config = new SshConfig(home)
  const hostKeys = new HostKeys({ acceptNewHostKey: false, readOnly: true }, undefined)
  const isListed = (host: string | undefined): boolean =>
    host !== undefined && hostKeys.isListed(config.resolve({ host, port: model.port }))
  const sample = nodes.slice(0, SAMPLE_SIZE)
  // An operator who logs in by name has no host keys for the addresses.
  const byName = !sample.some(({ internalIp }) => isListed(internalIp)) && sample.some(({ name }) => isListed(name))
  return (node: KubeNode): NodeSpec => learnedSpec(config, model, node, byName)
}

/** A flag comes first, then what ~/.ssh/config has for the node, then what it has for the control plane. */
function learnedSpec(config: SshConfig, model: NodeSpec, node: KubeNode, byName: boolean): NodeSpec {
  const { name, internalIp, kubeletPort } = node
  const isAlias = config.resolve({ host: name }).host !== name
  const target = isAlias || byName ? name : (internalIp ?? name)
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
