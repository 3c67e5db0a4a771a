import type { Context } from '../../core/context/context.js'
import { hasLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { type CredentialsOptions, proxyCredentials } from '../../core/proxy/credentials.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { readProxyConfig } from './config.js'
import { hasUser } from './node/diff.js'

const MAX_ASKED = 3

/** The credentials for a command that reaches nodes. */
export function credentialsOfRun(
  context: Context,
  how: Pick<CredentialsOptions, 'kube' | 'prompter'>,
): Promise<Credentials | undefined> {
  return proxyCredentials(context.folder, {
    ...how,
    timeoutMs: context.timeoutMs,
    isOwnCluster: context.cluster.api !== undefined,
    isInUse: (login) => isInUse(context, login),
  })
}

/** Whether an earlier run gave a node this user at these proxies. The password is not sent, and may be a newer one. */
async function isInUse(context: Context, { user }: Credentials): Promise<boolean> {
  const { nodes, state: memory } = context.folder
  const { https, http } = readProxyConfig(context.folder) ?? {}
  const rank = ({ name }: NodeSpec): number => (memory.get(name).hasProxy ? 0 : 1)
  const likely = nodes.filter(hasLogin).sort((a, b) => rank(a) - rank(b))
  for (const spec of likely.slice(0, MAX_ASKED)) {
    const found = await context.connections.use(spec, (node) => hasUser(node, user, [https, http])).catch(() => false)
    context.progress.finish(spec.name)
    if (found) return true
  }
  return false
}
