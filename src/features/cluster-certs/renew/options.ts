import type { PlanOptions } from '../../../core/rollout/plan.js'
import type { RolloutOptions } from '../../../core/rollout/roll-out.js'
import type { Member } from '../access/member.js'
import type { Issuers } from '../issue/issuer.js'
import type { Policy } from './orders.js'

/** What `cluster renew` is asked for. */
export interface RenewOptions extends PlanOptions, RolloutOptions, Omit<Policy, 'targets'> {
  force: boolean
  /** Nobody watches this run, so it restarts neither the only API server nor the only etcd member. */
  isUnattended?: boolean
}

export interface RunOptions extends RenewOptions, Policy {
  /** A pass of `cluster ca extend` or `cluster ca rotate`. It leaves the loopback certificate to `cluster renew`. */
  isCaChange: boolean
}

/** What the steps of one run share. */
export interface Renewal extends RunOptions, Issuers {
  /** All control planes, also those that the run leaves as they are. */
  members: readonly Member[]
}
