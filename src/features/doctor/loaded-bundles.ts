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
  context: Context,
  controlPlanes: readonly NodeSpec[],
): Promise<void> {
  context.progress.begin(controlPlanes.length)
  for (const [name, report] of await readControlPlanes(context, controlPlanes)) {
    context.progress.finish(name)
    // A control plane that cannot be read is reported with its certificates.
    if (typeof report === 'string' || !report.server?.isBundle) continue
    const { trusted = [], loaded } = report.server
    if (trusted.length === 0 || !loaded) audit.report(LACKS_BUNDLE, name)
    const replaced = trusted.find((ca) => !context.cas.everHad(ca) && isReplaced(ca, report.ca.replaced))
    if (replaced) audit.report(TRUSTS_REPLACED, name, replaced.subject)
  }
}
