import type { ClusterFolder } from '../../core/folder/folder.js'
import { manageByCertletCommand, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { CertletError } from '../../lib/errors.js'

/** The error for a node that certlet cannot log in to. Undefined if no proxy is set and the node never had one. */
export function enrolledNodeError({ settings, state }: ClusterFolder, spec: NodeSpec): CertletError | undefined {
  if (!settings.proxy && !state.get(spec.name).hasProxy) return undefined
  const hint =
    'Set its proxy where the machine is built, and leave it out here by naming the other nodes. ' +
    `Or have certlet log in to it: ${manageByCertletCommand('NAME')}`
  return new CertletError('not-managed', `its proxy can be neither set nor checked: ${whyNoLogin(spec)}`, hint)
}
