import { applyChange } from '../../../../src/core/node/apply-change.js'
import { certificatesChange } from '../../../../src/features/cluster-certs/change/change.js'
import { inspectPki } from '../../../../src/features/cluster-certs/inventory/inspect.js'
import { ControlPlaneAuthority } from '../../../../src/features/cluster-certs/issue/authority.js'
import { draftReplacements, issueReplacements } from '../../../../src/features/cluster-certs/issue/replacements.js'
import { DAY } from '../../../../src/lib/duration.js'
import { connectTo } from '../../../support/local-node.js'

/** Shortens the waits for what a test makes fail. The sandbox's processes reload and start at once. */
export const NO_WAITS = { reload_seconds: 0, start_seconds: 0 }

export async function inspected(box) {
  const node = await connectTo(box)
  return { node, pki: await inspectPki(node, box.apiServer ? 'control-plane' : 'worker') }
}

/** The change that renews these leaves of a sandbox node, or with "all" each of them. A worker needs a `signer`. */
export async function renewal(box, names, { signer, parameters, sans, ...options } = {}) {
  const { node, pki } = await inspected(box)
  const authority = new ControlPlaneAuthority([signer ? await inspected(signer) : { node, pki }])
  const orders = pki.leaves
    .filter(({ name }) => names === 'all' || names.includes(name))
    .map((leaf) => ({ leaf, lifetimeMs: 365 * DAY, names: sans }))
  const drafts = draftReplacements(pki, orders, { authority, targets: [] }, box.name)
  const replacements = await issueReplacements(node, pki, drafts, authority)
  const change = certificatesChange(node, pki, replacements, options)
  Object.assign(change.transaction.parameters, parameters)
  return change
}

export const apply = async (change) => applyChange(await change, { step() {} })

export const renew = (...args) => apply(renewal(...args))

export const startsOf = ({ etcd, apiServer, scheduler, controllerManager }) =>
  [etcd, apiServer, scheduler, controllerManager].map(({ starts }) => starts)
