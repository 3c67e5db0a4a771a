import type { ClusterFolder } from '../../core/folder/folder.js'
import { manageByCertletCommand, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { CertletError } from '../../lib/errors.js'

/** For a node without a login. Undefined only if it neither needs a proxy nor was ever given one. */
export function unseenProxy({ settings, state: memory }: ClusterFolder, spec: NodeSpec): CertletError | undefined {
  if (!settings.proxy && !memory.get(spec.name).hasProxy) return undefined
  const hint =
    'Set its proxy where the machine is built, and leave it out here by naming the other nodes. ' +
    `Or have certlet log in to it: ${manageByCertletCommand('NAME')}`
  return new CertletError('not-managed', `its proxy can be neither set nor seen: ${whyNoLogin(spec)}`, hint)
}
