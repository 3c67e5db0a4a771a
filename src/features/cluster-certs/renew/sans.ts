// A change of the API server's names reaches every control plane, or none: a client may be sent to any of them.

import { hintFor } from '../../../core/cli/results.js'
import type { Selection } from '../../../core/rollout/select.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { ControlPlanes } from '../access/control-planes.js'
import type { Discovery } from '../access/discover.js'
import { isSelected } from '../access/select.js'
import { planSans, type SanPlan } from '../sans/plan.js'
import type { Policy } from './orders.js'

type Options = Selection & Pick<Policy, 'sans'>

/** Only the API can tell which names the cluster needs. */
export function refuseSansWithoutApi({ sans }: Options, { message }: CertletError): void {
  if (!sans?.remove.length) return
  const hint = 'Run this without --remove-san first, and with it once the cluster is back.'
  throw new CertletError('api-unreachable', `no name can be removed now: ${message}`, hint)
}

export async function planSanChange(
  options: Options,
  { members, unreachable, api }: ControlPlanes,
  { unseen }: Discovery,
): Promise<SanPlan | undefined> {
  if (!options.sans) return undefined
  const cause = "the API server's names change on every control plane"
  const leftOut = members.filter((member) => !isSelected(options, member)).map(({ spec }) => spec.name)
  if (leftOut.length > 0)
    throw new InputError('usage', `${cause}, and this leaves out ${listed(leftOut)}`, 'Name no nodes, or all of those.')
  const [missing] = [
    ...unreachable.map(({ spec, error }) => ({ name: spec.name, error })),
    ...unseen.filter(({ role }) => role === 'control-plane'),
  ]
  if (!missing) return planSans(options.sans, members, api)
  const { code, message } = missing.error
  throw new CertletError(
    code,
    `${cause}, and ${missing.name} cannot be used: ${message}`,
    hintFor(missing.error, missing.name),
  )
}
