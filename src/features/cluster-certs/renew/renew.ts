// cluster renew. It holds every node to the record of CA changes too, which brings back one that missed a change.
import type { RunReport } from '../../../core/rollout/result.js'
import { InputError } from '../../../lib/errors.js'
import { openControlPlanes } from '../access/control-planes.js'
import type { ClusterContext } from '../access/flags.js'
import { markFinished } from '../access/lease.js'
import type { Member } from '../access/member.js'
import { isSelected, leftOutWarnings } from '../access/select.js'
import { namesReachedByPod, objectionToPods } from '../ca/by-pod.js'
import { caRecordOf } from '../ca/store.js'
import { targetsOf } from '../ca/targets.js'
import { findOldAdminCopies } from '../status/old-admin-copies.js'
import { type RenewReport, renewAll } from './all-nodes.js'
import { pauseOrRefuse } from './during-rotation.js'
import type { RenewOptions } from './options.js'

export async function renewCluster(context: ClusterContext, options: RenewOptions): Promise<RenewReport> {
  const controlPlanes = await openControlPlanes(context, { lock: true })
  try {
    const discovery = await controlPlanes.discover()
    const { members } = controlPlanes
    const record = caRecordOf(members)
    const chosen = (): Member[] => members.filter((member) => isSelected(options, member))
    const run = { ...options, targets: targetsOf(record), isCaChange: false }
    const { accessFlags } = context
    const paused = record?.rotation && pauseOrRefuse(record.rotation, chosen(), { ...run, accessFlags })
    if (paused) return paused
    const reached = [...members, ...discovery.workers].filter((node) => isSelected(options, node))
    const objection = objectionToPods(record?.rotation, namesReachedByPod(context, reached))
    if (objection) throw objection
    refuseNothingToResume(members, options)
    const report = await renewAll(context, controlPlanes, discovery, run)
    if (!report.error && isDone(report) && !options.ifNeeded && !context.dryRun) {
      await Promise.all(chosen().map(({ node }) => markFinished(node)))
    }
    const hasRenewed = report.nodes.some(({ certificates }) => certificates)
    const oldCopies = hasRenewed && !context.dryRun ? await findOldAdminCopies(context, members) : []
    const leftOut = leftOutWarnings(context.named ?? [], members, options)
    return {
      ...report,
      notices: [...report.notices, ...leftOut, ...oldCopies],
      resumable: !options.ifNeeded && hasRenewed,
    }
  } finally {
    await controlPlanes.close()
  }
}

const isDone = ({ nodes }: RunReport): boolean =>
  nodes.every(({ error, outcome }) => !error && outcome !== 'not-started')

function refuseNothingToResume(members: readonly Member[], { resume, ifNeeded }: RenewOptions): void {
  if (!resume || ifNeeded || members.some(({ unfinishedSince }) => unfinishedSince)) return
  throw new InputError('nothing-to-resume', 'no control plane has an unfinished renewal', 'Leave out --resume.')
}
