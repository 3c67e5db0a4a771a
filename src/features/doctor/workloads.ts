import type { KubeClient } from '../../lib/kube/client.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'

/** The names and images of known approvers of serving CSRs. */
export const APPROVER = /csr-approver|serving-cert-approver|rubber-stamp|machine-approver/

const PATHS = { CronJob: '/apis/batch/v1/cronjobs', Deployment: '/apis/apps/v1/deployments' }

/** The active workloads whose name and images, with spaces between, match. None, if they cannot be listed. */
export function listWorkloads(
  client: KubeClient,
  kind: keyof typeof PATHS,
  pattern: RegExp,
  { withCommands = false } = {},
): Promise<string[]> {
  const wordsOf = (container: unknown): unknown[] => [
    textAt(container, 'image'),
    ...(withCommands ? [...listAt(container, 'command'), ...listAt(container, 'args')] : []),
  ]
  const describe = (item: unknown): string | undefined => {
    if (at(item, 'spec', 'suspend') === true || at(item, 'spec', 'replicas') === 0) return undefined
    const name = textAt(item, 'metadata', 'name')
    const owner = kind === 'CronJob' ? at(item, 'spec', 'jobTemplate') : item
    const words = listAt(owner, 'spec', 'template', 'spec', 'containers').flatMap(wordsOf)
    if (!pattern.test([name, ...words].join(' '))) return undefined
    return `${kind} ${textAt(item, 'metadata', 'namespace')}/${name}`
  }
  return client.list(PATHS[kind], describe).catch(() => [])
}
