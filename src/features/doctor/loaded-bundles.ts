import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { isReplaced } from '../../core/node/ca-files.js'
import { readControlPlanes } from '../trust/index.js'
import { type Audit, TRUST_APPLY } from './audit.js'

const LACKS_BUNDLE = {
  code: 'api-server-lacks-bundle',
  message: 'API servers have not loaded the bundle, as after a plain kubeadm join, and may reject kubelets',
  fix: TRUST_APPLY,
}

const TRUSTS_REPLACED = {
  code: 'api-server-trusts-replaced-ca',
  message: 'API servers still trust a kubelet CA that was replaced',
  fix: TRUST_APPLY,
}

/** A request through a load balancer shows one API server at most, so each is read on its own node. */
export async function checkLoadedBundles(
  audit: Audit,
  { connections, progress, cas }: Pick<Context, 'connections' | 'progress' | 'cas'>,
  controlPlanes: readonly NodeSpec[],
): Promise<void> {
  progress.begin(controlPlanes.length)
  for (const { name, ca: held, server } of await readControlPlanes(connections, controlPlanes)) {
    progress.finish(name)
    // A control plane that cannot be read is reported by checkControlPlaneFiles.
    if (!held || !server?.isBundle) continue
    const { trusted = [], loaded } = server
    if (trusted.length === 0 || !loaded) audit.report(LACKS_BUNDLE, name)
    const replaced = trusted.find((ca) => !cas.everHad(ca) && isReplaced(ca, held.replaced))
    if (replaced) audit.report(TRUSTS_REPLACED, name, replaced.subject)
  }
}
