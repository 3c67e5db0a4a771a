import { MINUTE, parseDuration } from '../../../lib/duration.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { commandLineOf, flagName, flagValue } from '../../../lib/kube/container.js'
import { at, textAt } from '../../../lib/kube/json.js'
import { managerOf } from '../../../lib/kube/object.js'
import { CA_FLAG } from '../ca-flag.js'
import { kubeadmFlag } from '../objects/kubeadm-config.js'
import { BUNDLE_ANNOTATION, type Deployment, INSECURE_FLAG, metricsContainer } from './tls-settings.js'

export type MetricsServer = ReturnType<typeof readMetricsServer>

const API_SERVICE = '/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io'
const USUAL_LABELS = ['k8s-app', 'app.kubernetes.io/name', 'app']
const PLAIN_HTTP_FLAG = 'deprecated-kubelet-completely-insecure'

export async function findMetricsServer(client: KubeClient): Promise<MetricsServer | undefined> {
  const deployment = (await findByApiService(client)) ?? (await findByLabel(client))
  return deployment && readMetricsServer(deployment, await findManager(client, deployment))
}

/** `manager` is the tool that would revert an edit, such as "Helm" or "Argo CD". */
export function readMetricsServer(deployment: Deployment, manager?: string) {
  const { namespace = '', name = '' } = deployment.metadata
  const given = commandLineOf(metricsContainer(deployment))
  const inShell = given.includes('-c') || given.some((argument) => /\s--kubelet/.test(argument))
  const split = inShell ? given.flatMap((script) => script.replace(/["';]/g, '').split(/\s+/)) : given
  const commandLine = split.map((argument) => argument.replace(/^-l(?==|$)/, '--node-selector'))
  const plainHttp = isOn(commandLine, PLAIN_HTTP_FLAG)
  return {
    namespace,
    name,
    title: `metrics-server (${namespace}/${name})`,
    path: `/apis/apps/v1/namespaces/${namespace}/deployments/${name}`,
    deployment,
    commandLine,
    /** It verifies no kubelet. */
    insecure: plainHttp || isOn(commandLine, INSECURE_FLAG),
    /** Without one it trusts the cluster's CA. */
    caFile: flagValue(commandLine, CA_FLAG),
    /** The digest of the bundle that its pods start with. */
    podDigest: deployment.spec.template.metadata?.annotations?.[BUNDLE_ANNOTATION],
    nodeSelector: flagValue(commandLine, 'node-selector'),
    resolutionMs: parseDuration(flagValue(commandLine, 'metric-resolution') ?? '') ?? MINUTE,
    manager,
    whyNotEditable: whyNotEditable(deployment, { inShell, plainHttp }),
  }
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

/** Most replicas first. Leaves out other programs that serve the metrics API, such as an adapter for Prometheus. */
async function listCandidates(client: KubeClient, path: string): Promise<Deployment[]> {
  const found = await client.list(path, (item) =>
    metricsContainer(item as Deployment) ? (item as Deployment) : undefined,
  )
  return found.sort((a, b) => (b.spec.replicas ?? 1) - (a.spec.replicas ?? 1))
}

/** Kubespray's manifest carries the addon manager's label. */
async function findManager(client: KubeClient, deployment: Deployment): Promise<string | undefined> {
  const manager = managerOf(deployment)
  if (manager !== 'the addon manager') return manager
  const kubeadm = await kubeadmFlag(client).catch(() => undefined)
  return kubeadm?.manager === 'Kubespray' ? 'Kubespray' : manager
}

function whyNotEditable({ spec }: Deployment, flags: { inShell: boolean; plainHttp: boolean }): string | undefined {
  if (flags.inShell) return 'a shell script starts it'
  if (flags.plainHttp) return `it speaks plain HTTP to kubelets (--${PLAIN_HTTP_FLAG})`
  return spec.paused ? 'its rollout is paused' : undefined
}

function isOn(commandLine: readonly string[], flag: string): boolean {
  const last = commandLine.findLast((argument) => flagName(argument) === flag)
  return last !== undefined && !/=(?:0|f|false)$/i.test(last)
}
