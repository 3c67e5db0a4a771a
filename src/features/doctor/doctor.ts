import { isNamed, type KubeOptions } from '../../core/context/cluster-api.js'
import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import { podEntry } from '../../core/folder/logins.js'
import type { Progress } from '../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { KubeClient } from '../../lib/kube/client.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import type { ClusterContext } from '../cluster-certs/index.js'
import { Audit } from './audit.js'
import { checkClients, checkClientsAccept } from './clients.js'
import { checkClusterCertificates } from './cluster-certificates.js'
import { checkLoadedBundle, type Survey, surveyCluster } from './control-planes.js'
import { attachEntries, checkInventory, checkPin, checkProxyDrift, checkSecrets } from './inventory.js'
import {
  checkUnreachedKubelets,
  type KubeletEndpoint,
  listKubeletEndpoints,
  type ProbeOptions,
  probeKubelets,
} from './kubelet-probe.js'
import { findTrustAnchors, judgeKubelets } from './kubelet-verdicts.js'
import { checkClusterRenewal, checkKubeletRenewal } from './renewal.js'
import type { Diagnosis } from './report.js'
import { checkSigner } from './signer.js'
import { auditWithoutApi, diagnoseBySurvey, otherClusterError } from './without-api.js'

interface Tools extends ProbeOptions {
  timeoutMs: number
}

/** Changes nothing. `context` is given only in a cluster folder, or with --control-plane. */
export async function doctor(
  kube: KubeOptions,
  progress: Progress,
  directProbe: DirectKubeletProbe,
  context?: ClusterContext,
): Promise<Diagnosis> {
  const config = await loadKubeconfig(kube).catch(asCertletError)
  if (config instanceof CertletError) return auditWithoutApi(config, context)
  const audit = new Audit(new KubeClient(config, kube.timeoutMs))
  try {
    const endpoints = await listKubeletEndpoints(audit.client).catch(asCertletError)
    if (endpoints instanceof CertletError) return await auditWithoutApi(endpoints, context, config)
    const inFolder = context?.folder.exists ? context : undefined
    const isOwnCluster = inFolder !== undefined && (await checkPin(audit, inFolder))
    if (isOwnCluster) attachEntries(endpoints, inFolder.folder)
    const labelled = endpoints.flatMap(({ node, spec }) => (node?.controlPlane && spec ? [spec] : []))
    const survey = context && (await surveyCluster(context, labelled))
    const mismatch = survey && context.named?.length ? otherClusterError(config, survey) : undefined
    if (mismatch && isNamed(kube)) throw mismatch
    if (mismatch && survey) return diagnoseBySurvey(mismatch.message, survey, context)

    const logins = { connections: context?.connections, entryFor: context && podEntries(context) }
    const tools = { progress, directProbe, ...logins, timeoutMs: kube.timeoutMs }
    const { nodes, anchors } = await checkKubelets(audit, endpoints, tools, inFolder, isOwnCluster)
    await checkClusterRenewal(audit, survey?.status)
    const files = survey ? checkClusterCertificates(audit, survey.status, { hasApi: true }) : []
    if (inFolder) await checkFolder(audit, inFolder, survey)
    else if (survey) audit.note('folder', 'absent', 'no cluster folder, so its inventory was not checked')
    else
      audit.note(
        'folder',
        'absent',
        "no cluster folder and no --control-plane, so kubeadm's certificates were not checked",
      )
    const examined = nodes.filter(({ served }) => served).length
    return { judgedAgainst: anchors.source, nodes, examined, files, findings: audit.findings, notes: audit.notes }
  } finally {
    audit.client.close()
  }
}

async function checkKubelets(
  audit: Audit,
  endpoints: KubeletEndpoint[],
  tools: Tools,
  context: ClusterContext | undefined,
  isOwnCluster: boolean,
) {
  const anchors = await findTrustAnchors(audit, context?.cas)
  const clients = await checkClients(audit, endpoints)
  await checkKubeletRenewal(audit, context?.folder.nodes ?? [])

  const orders = clients.map(({ addressTypes }) => addressTypes)
  const probed = await probeKubelets(endpoints, orders, tools)
  await checkUnreachedKubelets(audit, probed, tools.timeoutMs)
  const nodes = judgeKubelets(audit, probed, anchors, context?.folder)
  const servedBySigner = await checkSigner(audit, nodes, context)
  if (context && isOwnCluster) checkInventory(audit, context, nodes, servedBySigner)
  await checkClientsAccept(audit, clients, nodes, anchors)
  return { nodes, anchors }
}

/** A Node needs no entry to be reached by pod. */
function podEntries({ folder, allByPod }: ClusterContext) {
  return allByPod || folder.nodes.some(({ via }) => via === 'pod') ? podEntry : undefined
}

async function checkFolder(audit: Audit, context: ClusterContext, survey: Survey | undefined): Promise<void> {
  if (!survey)
    audit.note(
      'control-planes',
      'absent',
      "the folder has no control plane, so kubeadm's certificates were not checked",
    )
  for (const apiServer of survey?.apiServers ?? []) checkLoadedBundle(audit, apiServer, context.cas)
  checkSecrets(audit, context.folder)
  await audit.attempt('proxy', "the nodes' proxy settings", checkProxyDrift(audit, context))
}
