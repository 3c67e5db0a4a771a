// What lies outside the nodes' files after a change of CAs: the API's copies, and the clients that hold an earlier CA.
import { namesOf } from '../../../lib/collections.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { listed, plural } from '../../../lib/text.js'
import type { Member } from '../access/member.js'
import type { CaChange, EarlierRoot } from '../ca/record.js'
import { judgeDates } from '../inventory/judge.js'
import { describeEnd } from '../inventory/life.js'
import { leafOf } from '../lookup.js'
import type { CaState } from './ca-state.js'
import { type OldPod, podsHolding } from './pods.js'
import type { StatusRow } from './report.js'

type Pods = readonly OldPod<EarlierRoot>[] | CertletError

const POD_ROW = { node: '', name: 'kube-root-ca.crt', kind: 'pod', cause: 'old-pod' } as const

/** It asks nothing of a cluster whose kubernetes CA certlet has never changed. */
export async function readOldPods(
  api: KubeClient,
  { record, target }: CaState,
  apiError?: CertletError,
): Promise<Pods> {
  const roots = target ? (record?.earlierRoots ?? []) : []
  if (roots.length === 0) return []
  return apiError ?? podsHolding(api, roots, ({ publishedAt }) => new Date(publishedAt)).catch(asCertletError)
}

/** A pod from before a rotation works by the cross-certificate, so it is `stale` only in the old CA's last year. */
export function judgePods(pods: Pods, now: Date): { rows: StatusRow[]; warnings: string[] } {
  if (pods instanceof CertletError) {
    const detail = `the pods could not be listed: ${pods.message}`
    return {
      rows: [{ ...POD_ROW, path: '', certificate: undefined, inUse: undefined, status: 'unchecked', detail }],
      warnings: [],
    }
  }
  const rows = pods.flatMap(({ name, held }) => podRow(name, held, now) ?? [])
  const others = namesOf(pods.filter(({ name, held }) => !podRow(name, held, now)))
  const warning = `${plural(others.length, 'pod')} from before the CA's rotation may trust the old key until restarted: ${listed(others)}`
  return { rows, warnings: others.length > 0 ? [warning] : [] }
}

function podRow(path: string, held: readonly EarlierRoot[], now: Date): StatusRow | undefined {
  const [first] = held
    .filter(({ kind, certificate }) => kind === 'extended' || judgeDates(certificate, now).status !== 'ok')
    .toSorted((a, b) => Number(a.certificate.notAfter) - Number(b.certificate.notAfter))
  if (!first) return undefined
  const { kind, certificate } = first
  const detail = `it started before the CA was ${kind}, and may hold the earlier one, which ${describeEnd(certificate.notAfter, now)}`
  return { ...POD_ROW, path, certificate, inUse: certificate, status: 'stale', detail }
}

/** The control planes whose API server has a certificate of the new CA, and no longer sends what links it to the old. */
export function withoutCrossCertificate(members: readonly Member[], { target }: CaState): string[] {
  const lacksIt = ({ pki }: Member): boolean => {
    const [leaf, ...sent] = leafOf(pki, 'apiserver')?.chain ?? []
    if (!target || !leaf?.isSignedBy(target.signer)) return false
    return target.servedChain.some((wanted) => !sent.some(({ fingerprint }) => fingerprint === wanted.fingerprint))
  }
  return members.filter(lacksIt).map(({ spec }) => spec.name)
}

/** Once a rotation is finished and its pods are gone, kubeadm may drop it. */
export function needsCrossCertificate({ record }: CaState, pods: Pods): boolean {
  if (record?.rotation?.cas.some(({ name }) => name === 'ca') || pods instanceof CertletError) return true
  return pods.some(({ held }) => held.some(({ kind }) => kind === 'rotated'))
}

export function markCrossCertificate(row: StatusRow, lacking: readonly string[]): StatusRow {
  if (row.kind !== 'leaf' || row.name !== 'apiserver' || !lacking.includes(row.node)) return row
  if (!['ok', 'expiring', 'unchecked'].includes(row.status)) return row
  const detail = 'it lacks the cross-certificate, so clients that know only the old CA reject it'
  return { ...row, status: 'untrusted', cause: 'cross-certificate', detail }
}

/** Every node may have the extension, and the API's copies not yet. */
export function unfinishedExtensionRow({ name, from }: CaChange): StatusRow {
  return {
    node: '',
    name: `${name}-copy`,
    kind: 'ca-copy',
    cause: 'outdated-copy',
    path: '',
    certificate: from,
    inUse: from,
    status: 'stale',
    detail: `an extension has not finished, and the earlier CA ${describeEnd(from.notAfter)}`,
  }
}
