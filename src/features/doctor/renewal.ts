import { existsSync } from 'node:fs'
import { isManagedByCertlet } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import type { Audit } from './audit.js'

const TIMER = '/etc/systemd/system/timers.target.wants/certlet-rotate.timer'
/** The names and images of known approvers of serving CSRs. */
export const APPROVER = /csr-approver|serving-cert-approver|rubber-stamp|machine-approver/
const RENEWER = new RegExp(`certlet|${APPROVER.source}`)
const WORKLOAD_PATHS = { CronJob: '/apis/batch/v1/cronjobs', Deployment: '/apis/apps/v1/deployments' }

/** Never a finding: a CI job or another machine's timer cannot be seen from here. */
export async function checkRenewal(audit: Audit, recorded: readonly NodeSpec[]): Promise<void> {
  if (recorded.length > 0 && !recorded.some(isManagedByCertlet)) {
    return audit.note('renewal', 'ok', 'every node of the folder is set to renew its own certificate')
  }
  const workloads = await Promise.all([
    listWorkloads(audit.client, 'CronJob', RENEWER),
    listWorkloads(audit.client, 'Deployment', RENEWER),
  ])
  const found = [...workloads.flat(), ...(existsSync(TIMER) ? ['certlet-rotate.timer on this machine'] : [])]
  for (const name of found)
    audit.note('renewal', 'ok', 'a timer or workload appears to renew kubelet certificates', name)
  if (found.length > 0) return
  const advice = 'unless something else does, run certlet certs rotate --if-needed daily (docs/fleets.md)'
  audit.note('renewal', 'advice', `nothing was found that renews kubelet certificates: ${advice}`)
}

/** The active workloads whose name or image matches. None, if they cannot be listed. */
export function listWorkloads(client: KubeClient, kind: 'CronJob' | 'Deployment', pattern: RegExp): Promise<string[]> {
  const describe = (item: unknown): string | undefined => {
    if (at(item, 'spec', 'suspend') === true || at(item, 'spec', 'replicas') === 0) return undefined
    const name = textAt(item, 'metadata', 'name')
    const owner = kind === 'CronJob' ? at(item, 'spec', 'jobTemplate') : item
    const images = listAt(owner, 'spec', 'template', 'spec', 'containers').map((each) => textAt(each, 'image'))
    if (!pattern.test([name, ...images].join(' '))) return undefined
    return `${kind} ${textAt(item, 'metadata', 'namespace')}/${name}`
  }
  return client.list(WORKLOAD_PATHS[kind], describe).catch(() => [])
}
