import { noLogin } from '../cluster/managers.js'
import type { Agenda } from './agenda.js'
import type { RenewOptions } from './decide.js'
import { Renewal, type RenewPolicy } from './renew.js'
import type { Job } from './roll-out.js'
import type { Run } from './run.js'

/** The work of renewing an agenda's nodes. Where all of them are passed over, the CA key is not asked for. */
export async function renewalWork(
  run: Run,
  agenda: Agenda,
  options: RenewOptions,
  policy: RenewPolicy,
): Promise<Job['work']> {
  if (agenda.specs.length === 0) return ({ spec }) => Promise.reject(noLogin(spec))
  const renewal = await Renewal.open(run, options, policy)
  return (node, visit) => renewal.renew(node, visit)
}
