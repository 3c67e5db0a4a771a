import { hasLogin } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import type { Credentials } from '../../net/proxy.js'
import { hasUser } from '../../node/proxy/wish.js'
import type { Run } from '../run.js'
import { type CredentialsOptions, proxyCredentials } from './credentials.js'
import { wantedProxy } from './wanted.js'

const MAX_ASKED = 3

/** The credentials for a command that reaches nodes. */
export function credentialsOfRun(
  run: Run,
  how: Pick<CredentialsOptions, 'kube' | 'prompter'>,
): Promise<Credentials | undefined> {
  return proxyCredentials(run.folder, {
    ...how,
    timeoutMs: run.options.timeoutMs,
    isOwnCluster: run.cluster !== undefined,
    isInUse: (login) => isInUse(run, login),
  })
}

/** Whether an earlier run gave a node this user at these proxies. The password is not sent, and may be a newer one. */
async function isInUse(run: Run, { user }: Credentials): Promise<boolean> {
  const { nodes, memory } = run.folder
  const { https, http } = wantedProxy(run.folder) ?? {}
  const rank = ({ name }: NodeSpec): number => (memory.get(name).hasProxy ? 0 : 1)
  const likely = nodes.filter(hasLogin).sort((a, b) => rank(a) - rank(b))
  for (const spec of likely.slice(0, MAX_ASKED)) {
    const found = await run.visit(spec, (node) => hasUser(node, user, [https, http])).catch(() => false)
    run.options.progress.finish(spec.name)
    if (found) return true
  }
  return false
}
