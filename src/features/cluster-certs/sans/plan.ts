import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { readClusterInfo } from '../../../lib/kube/cluster.js'
import { ClusterConfiguration, KUBEADM_CONFIG } from '../../../lib/kube/cluster-configuration.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import { textAt } from '../../../lib/kube/json.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import { planEdit } from '../../../lib/kube/plan.js'
import type { ControlPlane } from '../issue/authority.js'
import { withCertSans } from './cert-sans.js'
import { changedNames, covers, type SanChange } from './change.js'
import { apiServerNames, hostOf, type ProtectedName, refuseProtectedSans, serviceAddresses } from './protected.js'

export interface SanPlan {
  /** What the operator must know, or still do. */
  notices: string[]
  /** For when the change is done. */
  summary: string
  /** Of kubeadm-config. Undefined if that needs no change. */
  diff: string | undefined
  /** Reads kubeadm-config again, and may be called twice. */
  updateKubeadmConfig(): Promise<void>
}

const NO_CONFIG =
  "There is no ConfigMap kube-system/kubeadm-config. Change the names in whatever sets up this cluster's control planes too."

/** Checks a change of the API server's names against the cluster. Nothing is changed. */
export async function planSans(change: SanChange, members: readonly ControlPlane[], api: KubeClient): Promise<SanPlan> {
  const current = await api.find<ConfigMap>(KUBEADM_CONFIG)
  const configuration = current && new ClusterConfiguration(current)
  if (change.remove.length > 0) refuseProtectedSans(change, members, await publishedNames(api, configuration?.plain))
  const edit = (map: ConfigMap | undefined) => map && withCertSans(map, change)
  const [step] = (await planEdit(api, { title: 'certSANs', path: KUBEADM_CONFIG, current, edit })).steps
  if (step) await requireWritable(api, edit(current))
  const notices = removalNotices(change, members)
  if (!configuration) notices.push(NO_CONFIG)
  else if (step && configuration.manager) notices.push(managerNotice(configuration.manager))
  const summary = `${summaryOf(change)}${step ? ' kubeadm-config was updated.' : ''}`
  return { notices, summary, diff: step?.diff, updateKubeadmConfig: () => api.edit(KUBEADM_CONFIG, edit) }
}

function summaryOf({ add, remove }: SanChange): string {
  const has = add.length > 0 ? [`Every API server's certificate has ${add.join(', ')}.`] : []
  const lacks = remove.length > 0 ? [`No API server's certificate has ${remove.join(', ')}.`] : []
  return [...has, ...lacks].join(' ')
}

async function publishedNames(api: KubeClient, configuration: unknown): Promise<ProtectedName[]> {
  const { server } = await readClusterInfo(api)
  return [
    { name: hostOf(textAt(configuration, 'controlPlaneEndpoint')), what: "kubeadm's controlPlaneEndpoint" },
    { name: hostOf(server), what: 'the server that kube-public/cluster-info gives to joining nodes' },
    ...serviceAddresses(textAt(configuration, 'networking', 'serviceSubnet')),
  ]
}

/** A dry run passes through authorization and admission, so a refusal comes before any certificate changes. */
async function requireWritable(api: KubeClient, wanted: ConfigMap | undefined): Promise<void> {
  try {
    await api.update(`${KUBEADM_CONFIG}?dryRun=All`, wanted)
  } catch (error) {
    if (hasStatus(error, 409)) return
    const { code, message, hint } = asCertletError(error)
    throw new CertletError(code, `kubeadm-config could not take the new names: ${message}`, hint, { cause: error })
  }
}

function removalNotices(change: SanChange, members: readonly ControlPlane[]): string[] {
  const before = members.flatMap(({ pki }) => apiServerNames(pki))
  const after = changedNames(change, before)
  return change.remove.flatMap((name) => {
    const wildcard = after.find((san) => covers(san, name))
    if (wildcard) return `${wildcard} still covers ${name}, so clients can go on dialling that name.`
    return before.includes(name) ? [] : `No API server's certificate had the name ${name}.`
  })
}

function managerNotice(manager: string): string {
  const setting = manager === 'Kubespray' ? 'supplementary_addresses_in_ssl_keys' : 'apiServer.certSANs'
  return `kubeadm-config is managed by ${manager}. Change ${setting} there too, or its next run brings back the earlier names.`
}
