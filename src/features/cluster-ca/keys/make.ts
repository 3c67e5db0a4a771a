// Makes the CAs of a rotation. Their keys stay on the control plane that made them.
import { randomBytes } from 'node:crypto'
import { day } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { nearestKeyType } from '../../../lib/x509/keys.js'
import { draftCrossCertificate, draftSuccessor } from '../../../lib/x509/successor.js'
import {
  type CaName,
  type CaPair,
  ControlPlaneAuthority,
  caRecordOf,
  discardReplacements,
  leafOf,
  type Member,
  makeKeys,
  refuseUnvouchedRecord,
  targetsOf,
} from '../../cluster-certs/index.js'
import { deleteUnrecordedKeys } from './delete.js'
import { keepCas } from './keep.js'
import { makerOf, presentCa } from './present.js'

const BASE_NAMES: Record<CaName, string> = {
  ca: 'kubernetes',
  'etcd-ca': 'etcd-ca',
  'front-proxy-ca': 'front-proxy-ca',
}
/** Each rotation adds one, and verifiers limit the length of a chain. */
const MAX_CROSS_CERTIFICATES = 5

/** Nothing that is in use changes. Record the pairs next, and then distribute their keys. */
export async function makeCas(
  members: readonly Member[],
  names: readonly CaName[],
  lifetimeMs: number,
): Promise<CaPair[]> {
  const authority = new ControlPlaneAuthority(members)
  refuseUnvouchedRecord(members)
  await deleteUnrecordedKeys(members)
  const pairs: CaPair[] = []
  for (const name of names) {
    const from = presentCa(members, name)
    const to = await makeSuccessor(makerOf(members, from), { name, from, lifetimeMs }, authority)
    const fromChain = name === 'ca' ? servedChainOf(members) : []
    const toChain = name === 'ca' ? await chainAfter(from, to, fromChain, authority) : []
    pairs.push({ name, from, to, fromChain, toChain })
  }
  return pairs
}

async function makeSuccessor(
  maker: Member,
  { name, from, lifetimeMs }: { name: CaName; from: Certificate; lifetimeMs: number },
  authority: ControlPlaneAuthority,
): Promise<Certificate> {
  const { node } = maker
  const keys = await makeKeys(node, [{ name, keyType: nearestKeyType(from.publicKey) }])
  try {
    const { keyPath, publicKey } = keys[0] as (typeof keys)[number]
    const subject = uniqueName(name)
    const draft = draftSuccessor(from, { name: subject, key: publicKey, lifetimeMs })
    const ca = await authority.signOn({ node, keyPath }, draft, { publicKey, subject })
    await keepCas(maker, [{ ca, keyPath }])
    return ca
  } finally {
    await discardReplacements(node, keys)
  }
}

/** OpenSSL confuses two CAs with one subject, if the older has no key identifier. */
const uniqueName = (name: CaName): string =>
  `${BASE_NAMES[name]}-${day(new Date()).replaceAll('-', '')}-${randomBytes(2).toString('hex')}`

/** The record knows it even if kubeadm has dropped it from the file. */
export function servedChainOf(members: readonly Member[]): Certificate[] {
  const recorded = targetsOf(caRecordOf(members)).find(({ name }) => name === 'ca')?.servedChain
  const onDisk = members[0] && leafOf(members[0].pki, 'apiserver')?.chain.slice(1)
  return recorded ?? onDisk ?? []
}

async function chainAfter(
  from: Certificate,
  to: Certificate,
  earlier: readonly Certificate[],
  authority: ControlPlaneAuthority,
): Promise<Certificate[]> {
  const now = new Date()
  if (from.pathLength === 0 || from.notAfter <= now) return []
  const cross = await authority.sign(from, draftCrossCertificate(from, to))
  return [cross, ...earlier.filter(({ notAfter }) => notAfter > now)].slice(0, MAX_CROSS_CERTIFICATES)
}
