// kubeadm's certificates, with its subjects, names and usages. The keys are P-256, which is quick to make.
import { createPrivateKey, type KeyObject, X509Certificate } from 'node:crypto'
import { DAY, YEAR } from '../../../lib/duration.js'
import { certificateFromDer } from '../../../lib/x509/certificate.js'
import { altName, extension, leafKeyUsage, notCa } from '../../../lib/x509/contents.js'
import * as der from '../../../lib/x509/der.js'
import { CLIENT_AUTH, EXTENSION, SERVER_AUTH } from '../../../lib/x509/extensions.js'
import { draftLeaf, type Issuer, makeCa, selfSigned } from '../../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../../lib/x509/keys.js'
import { signWith } from '../../../lib/x509/signature.js'
import { NODES_GROUP, nodeUser, subjectOf } from '../../../lib/x509/subject.js'
import type { Pair } from '../kubelet.js'
import { LOOPBACK } from '../listener.js'

export const ADMINS = 'kubeadm:cluster-admins'
export const MASTERS = 'system:masters'
export const SERVICE_ADDRESS = '10.96.0.1'
const SERVICE_NAMES = ['', '.default', '.default.svc', '.default.svc.cluster.local'].map((end) => `kubernetes${end}`)

/** By their files' names. */
export type Cas = Record<'ca' | 'etcd/ca' | 'front-proxy-ca', Issuer>

export interface Profile {
  ca: keyof Cas
  user: string
  group?: string
  usages: string[]
  sans?: string[]
}

export async function makeCas(): Promise<Cas> {
  const make = async (name: string): Promise<Issuer> => {
    const key = await generateKey('p256')
    return { key, certificate: makeCa(key, { name, now: new Date(Date.now() - 2 * YEAR) }) }
  }
  return {
    ca: await make('kubernetes'),
    'etcd/ca': await make('etcd-ca'),
    'front-proxy-ca': await make('front-proxy-ca'),
  }
}

/** By the names of `kubeadm certs check-expiration`. */
export function profilesOf({ name, address }: { name: string; address: string }) {
  const client = (ca: keyof Cas, user: string, group?: string): Profile => ({
    ca,
    user,
    usages: [CLIENT_AUTH],
    ...(group && { group }),
  })
  const sans = ['localhost', name, address, LOOPBACK, '::1']
  const member: Profile = { ca: 'etcd/ca', user: name, usages: [SERVER_AUTH, CLIENT_AUTH], sans }
  const apiNames = [...SERVICE_NAMES, name, SERVICE_ADDRESS, address, LOOPBACK]
  return {
    apiserver: { ca: 'ca', user: 'kube-apiserver', usages: [SERVER_AUTH], sans: apiNames },
    'apiserver-etcd-client': client('etcd/ca', 'kube-apiserver-etcd-client'),
    'apiserver-kubelet-client': client('ca', 'kube-apiserver-kubelet-client', ADMINS),
    'front-proxy-client': client('front-proxy-ca', 'front-proxy-client'),
    'etcd-server': member,
    'etcd-peer': member,
    'etcd-healthcheck-client': client('etcd/ca', 'kube-etcd-healthcheck-client'),
    'admin.conf': client('ca', 'kubernetes-admin', ADMINS),
    'super-admin.conf': client('ca', 'kubernetes-super-admin', MASTERS),
    'controller-manager.conf': client('ca', 'system:kube-controller-manager'),
    'scheduler.conf': client('ca', 'system:kube-scheduler'),
    'kubelet.conf': client('ca', nodeUser(name), NODES_GROUP),
  } satisfies Record<string, Profile>
}

export type LeafName = keyof ReturnType<typeof profilesOf>

/** A pair that lasts a year, of which `daysLeft` remain. */
export async function issuePair(cas: Cas, profile: Profile, daysLeft: number): Promise<Pair> {
  const key = await generateKey('p256')
  const { user, group } = profile
  const ca = cas[profile.ca]
  const subject = group ? subjectOf(['O', group], ['CN', user]) : subjectOf(['CN', user])
  const contents = { subject, key, extensions: extensionsOf(key, profile) }
  const unsigned = draftLeaf(ca.certificate, contents, YEAR, issuedAt(daysLeft))
  return { cert: certificateFromDer(signWith(ca.key, unsigned)).pem, key: keyToPem(key) }
}

/** What a process makes for itself at its start. */
export async function selfSignedPair(name: string, daysLeft = 365): Promise<Pair> {
  const key = await generateKey('p256')
  return { cert: selfSigned(key, [name], issuedAt(daysLeft)).pem, key: keyToPem(key) }
}

function extensionsOf(key: KeyObject, { usages, sans }: Profile): der.Element[] {
  const names = sans ? [extension(EXTENSION.altNames, der.sequence(...sans.map(altName)))] : []
  const purposes = extension(EXTENSION.extendedKeyUsage, der.sequence(...usages.map(der.oid)))
  return [notCa(), leafKeyUsage(key), purposes, ...names]
}

const issuedAt = (daysLeft: number): Date => new Date(Date.now() + daysLeft * DAY - YEAR)

export const hasExpired = (pem: string): boolean => Date.parse(new X509Certificate(pem).validTo) < Date.now()

export const splitBundle = (bundle = ''): string[] =>
  bundle.match(/-----BEGIN CERT[^-]+-----[^-]+-----END[^-]+-----\n?/g) ?? []

/** Whether a peer that trusts `bundle` accepts the certificate now. It uses Node's parser, so that certlet does not judge itself. */
export function isAccepted(pem: string | undefined, bundle: string | undefined, usage = CLIENT_AUTH): boolean {
  if (!pem) return false
  const certificate = new X509Certificate(pem)
  const isCurrent = Date.parse(certificate.validFrom) <= Date.now() && !hasExpired(pem)
  const isIssuer = (ca: string): boolean => !hasExpired(ca) && certificate.verify(new X509Certificate(ca).publicKey)
  return isCurrent && certificate.keyUsage?.includes(usage) !== false && splitBundle(bundle).some(isIssuer)
}

/** For a server to name in its handshake. Given the CAs themselves, OpenSSL would add them to the chain, as Go does not. */
export function sameNamedCas(bundle: string | undefined, { key }: Pair): string[] {
  return splitBundle(bundle).map((ca) => makeCa(createPrivateKey(key), { name: subjectValues(ca, 'CN').join() }).pem)
}

/** The values of one attribute, such as "CN", in a certificate's subject. */
export function subjectValues(pem: string, attribute: string): string[] {
  const parts = new X509Certificate(pem).subject.split('\n')
  return parts.filter((part) => part.startsWith(`${attribute}=`)).map((part) => part.slice(attribute.length + 1))
}
