import { existsSync } from 'node:fs'
import { hasLogin } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import type { KubeClient } from '../../kube/client.js'
import { at, listAt, textAt } from '../../kube/json.js'
import type { Audit } from './audit.js'

const SIGNER = 'kubernetes.io/kubelet-serving'
const REQUESTS = `/apis/certificates.k8s.io/v1/certificatesigningrequests?fieldSelector=spec.signerName%3D${SIGNER}`
const TIMER = '/etc/systemd/system/timers.target.wants/certlet-rotate.timer'
const RENEWER = /certlet|csr-approver|serving-cert-approver|rubber-stamp/

const PENDING = {
  code: 'csr-pending',
  message: 'requests for kubelet serving certificates wait for approval',
  fix: 'check the names in each with kubectl describe csr NAME, then: kubectl certificate approve NAME',
}

export async function checkRequests(audit: Audit, client: KubeClient): Promise<void> {
  const pending = await audit.attempt('csrs', 'pending serving CSRs', () =>
    client.list(REQUESTS, (item) =>
      at(item, 'spec', 'signerName') === SIGNER && listAt(item, 'status', 'conditions').length === 0
        ? { name: textAt(item, 'metadata', 'name') ?? '', user: textAt(item, 'spec', 'username') }
        : undefined,
    ),
  )
  for (const { name, user } of pending?.value ?? []) audit.find(PENDING, name, user && `from ${user}`)
  if (pending?.value.length === 0) audit.note('csrs', 'ok', 'no serving CSR is pending')
}

/** Only ever advice: a CI job or another machine's timer cannot be seen from here. */
export async function checkRenewal(audit: Audit, client: KubeClient, recorded: readonly NodeSpec[]): Promise<void> {
  if (recorded.length > 0 && !recorded.some(hasLogin)) {
    return audit.note('renewal', 'ok', 'every node of the folder is set to renew its own certificate')
  }
  const workloads = await audit.attempt('renewal', 'whether a workload renews certificates', async () => [
    ...(await renewers(client, 'CronJob', '/apis/batch/v1/cronjobs', ['spec', 'jobTemplate', 'spec'])),
    ...(await renewers(client, 'Deployment', '/apis/apps/v1/deployments', ['spec'])),
  ])
  const found = [...(workloads?.value ?? []), ...(existsSync(TIMER) ? ['certlet-rotate.timer on this machine'] : [])]
  for (const name of found) audit.note('renewal', 'ok', 'something looks set to renew kubelet certificates', name)
  if (found.length > 0) return
  const advice = 'unless something out of sight does, run certlet certs rotate --if-needed daily (docs/fleets.md)'
  audit.note('renewal', 'advice', `nothing was seen that renews kubelet certificates: ${advice}`)
}

function renewers(client: KubeClient, kind: string, path: string, toSpec: string[]): Promise<string[]> {
  return client.list(path, (item) => {
    if (at(item, 'spec', 'suspend') === true || at(item, 'spec', 'replicas') === 0) return undefined
    const name = textAt(item, 'metadata', 'name')
    const images = listAt(item, ...toSpec, 'template', 'spec', 'containers').map((each) => textAt(each, 'image'))
    return RENEWER.test([name, ...images].join(' '))
      ? `${kind} ${textAt(item, 'metadata', 'namespace')}/${name}`
      : undefined
  })
}
