import { MINUTE, parseDuration } from '../../../lib/duration.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { at, textAt } from '../../../lib/kube/json.js'
import { managerOf } from '../../../lib/kube/object.js'
import { CA_FLAG } from '../objects/cluster-configuration.js'
import { kubeadmFlag } from '../objects/kubeadm-config.js'
import { type Deployment, flagName, INSECURE_FLAG, metricsContainer } from './tls-settings.js'

export interface MetricsServer {
  namespace: string
  name: string
  /** It verifies no kubelet. */
  insecure: boolean
  /** Its --kubelet-certificate-authority. Without one it trusts the cluster's own CA. */
  caFile: string | undefined
  /** The tool that would revert an edit, such as "Helm" or "Argo CD". */
  manager: string | undefined
  /** Why its flags cannot be edited safely, whoever manages it. */
  whyNotEditable: string | undefined
  nodeSelector: string | undefined
  resolutionMs: number
  path: string
  deployment: Deployment
}

const API_SERVICE = '/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io'
const USUAL_LABELS = ['k8s-app', 'app.kubernetes.io/name', 'app']
const PLAIN_HTTP_FLAG = 'deprecated-kubelet-completely-insecure'

export async function findMetricsServer(client: KubeClient): Promise<MetricsServer | undefined> {
  const deployment = (await findByApiService(client)) ?? (await findByLabel(client))
  if (!deployment) return undefined
  const { namespace = '', name = '' } = deployment.metadata
  const { words, inShell, plainHttp, insecure, caFile } = flagsOf(deployment)
  return {
    namespace,
    name,
    insecure,
    caFile,
    manager: await managerOfServer(client, deployment),
    whyNotEditable: obstacleOf(deployment, { inShell, plainHttp }),
    nodeSelector: flagValue(
      words.map((word) => word.replace(/^-l(?==|$)/, '--node-selector')),
      'node-selector',
    ),
    resolutionMs: parseDuration(flagValue(words, 'metric-resolution') ?? '') ?? MINUTE,
    path: `/apis/apps/v1/namespaces/${namespace}/deployments/${name}`,
    deployment,
  }
}

export function flagsOf(deployment: Deployment) {
  const container = metricsContainer(deployment)
  const given = [...(container?.command ?? []), ...(container?.args ?? [])]
  const inShell = given.includes('-c') || given.some((word) => /\s--kubelet/.test(word))
  const words = inShell ? given.flatMap((word) => word.replace(/["';]/g, '').split(/\s+/)) : given
  const plainHttp = isOn(words, PLAIN_HTTP_FLAG)
  const insecure = plainHttp || isOn(words, INSECURE_FLAG)
  return { words, inShell, plainHttp, insecure, caFile: flagValue(words, CA_FLAG) }
}

export function isRolledOut({ metadata, spec: { replicas = 1 }, status = {} }: Deployment): boolean {
  const counts = [status.replicas, status.updatedReplicas, status.availableReplicas]
  return (
    (status.observedGeneration ?? 0) >= (metadata.generation ?? 0) && counts.every((count = 0) => count === replicas)
  )
}

async function findByApiService(client: KubeClient): Promise<Deployment | undefined> {
  const reference = at(await client.find(API_SERVICE), 'spec', 'service')
  const [namespace, name] = [textAt(reference, 'namespace'), textAt(reference, 'name')]
  if (namespace === undefined || name === undefined) return undefined
  const service = await client.find(`/api/v1/namespaces/${namespace}/services/${name}`)
  const selector = Object.entries(at(service, 'spec', 'selector') ?? {})
  if (selector.length === 0) return undefined
  const all = await listCandidates(client, `/apis/apps/v1/namespaces/${namespace}/deployments`)
  return all.find(({ spec }) => selector.every(([key, value]) => spec.template.metadata.labels?.[key] === value))
}

async function findByLabel(client: KubeClient): Promise<Deployment | undefined> {
  for (const label of USUAL_LABELS) {
    const selector = encodeURIComponent(`${label}=metrics-server`)
    const [found] = await listCandidates(client, `/apis/apps/v1/deployments?labelSelector=${selector}`)
    if (found) return found
  }
  return undefined
}

/** Those that run come first. Another program, such as an adapter for Prometheus, may serve the same API. */
async function listCandidates(client: KubeClient, path: string): Promise<Deployment[]> {
  const found = await client.list(path, (item) =>
    metricsContainer(item as Deployment) ? (item as Deployment) : undefined,
  )
  return found.sort((a, b) => (b.spec.replicas ?? 1) - (a.spec.replicas ?? 1))
}

/** Kubespray's manifest carries the addon manager's label. */
async function managerOfServer(client: KubeClient, deployment: Deployment): Promise<string | undefined> {
  const manager = managerOf(deployment)
  if (manager !== 'the addon manager') return manager
  const kubeadm = await kubeadmFlag(client).catch(() => undefined)
  return kubeadm?.present && kubeadm.manager === 'Kubespray' ? 'Kubespray' : manager
}

function obstacleOf({ spec }: Deployment, flags: { inShell: boolean; plainHttp: boolean }): string | undefined {
  if (flags.inShell) return 'a shell script starts it'
  if (flags.plainHttp) return `it speaks plain HTTP to kubelets (--${PLAIN_HTTP_FLAG})`
  return spec.paused ? 'its rollout is paused' : undefined
}

function isOn(words: readonly string[], flag: string): boolean {
  const word = words.findLast((each) => flagName(each) === flag)
  return word !== undefined && !/=(?:0|f|false)$/i.test(word)
}

function flagValue(words: readonly string[], flag: string): string | undefined {
  const index = words.findLastIndex((each) => flagName(each) === flag)
  const word = words[index]
  if (word === undefined) return undefined
  return (word.includes('=') ? word.slice(word.indexOf('=') + 1) : words[index + 1]) || undefined
}
