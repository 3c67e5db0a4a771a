// kubeadm's certificates, with its subjects, names and usages. The keys are P-256, which is quick to make.
import { type KeyObject, randomBytes, X509Certificate } from 'node:crypto'
import { DAY, YEAR } from '../../../lib/duration.js'
import { certificateFromDer } from '../../../lib/x509/certificate.js'
import * as der from '../../../lib/x509/der.js'
import { EXTENSION, NAME_TAG, SERVER_AUTH } from '../../../lib/x509/extensions.js'
import { type Issuer, makeCa, selfSigned } from '../../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../../lib/x509/keys.js'
import { addressToBytes, isAddress } from '../../../lib/x509/names.js'
import { keyInfoOf } from '../../../lib/x509/public-key.js'
import { signDer } from '../../../lib/x509/signature.js'
import { NODES_GROUP, nodeUser, subjectOf } from '../../../lib/x509/subject.js'
import type { Pair } from '../kubelet.js'
import { LOOPBACK } from '../listener.js'

export const ADMINS = 'kubeadm:cluster-admins'
export const MASTERS = 'system:masters'
export const SERVICE_ADDRESS = '10.96.0.1'
export const CLIENT_AUTH = '1.3.6.1.5.5.7.3.2'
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
  return { cert: sign(cas[profile.ca], key, profile, Date.now() + daysLeft * DAY), key: keyToPem(key) }
}

/** What a process makes for itself at its start. */
export async function selfSignedPair(name: string, daysLeft = 365): Promise<Pair> {
  const key = await generateKey('p256')
  return { cert: selfSigned(key, [name], new Date(Date.now() + daysLeft * DAY - YEAR)).pem, key: keyToPem(key) }
}

function sign(ca: Issuer, key: KeyObject, { user, group, usages, sans }: Profile, end: number): string {
  const extension = (oid: string, value: der.Element, ...flags: der.Element[]) =>
    der.sequence(der.oid(oid), ...flags, der.octets(der.encode(value)))
  const altName = (name: string) =>
    isAddress(name) ? der.tagged(NAME_TAG.address, addressToBytes(name)) : der.tagged(NAME_TAG.dns, Buffer.from(name))
  const extensions = [
    extension(EXTENSION.keyUsage, der.bits(Buffer.of(0xa0), 5), der.TRUE),
    extension(EXTENSION.extendedKeyUsage, der.sequence(...usages.map(der.oid))),
    extension(EXTENSION.basicConstraints, der.sequence(), der.TRUE),
    ...(sans ? [extension(EXTENSION.altNames, der.sequence(...sans.map(altName)))] : []),
  ]
  const body = (algorithm: der.Element) =>
    der.sequence(
      der.tagged(0, [der.unsigned(Buffer.of(2))]),
      der.unsigned(Buffer.concat([Buffer.of(1), randomBytes(7)])),
      algorithm,
      der.decode(ca.certificate.subjectDer),
      der.sequence(der.time(new Date(end - YEAR)), der.time(new Date(end))),
      group ? subjectOf(['O', group], ['CN', user]) : subjectOf(['CN', user]),
      keyInfoOf(key),
      der.tagged(3, [der.sequence(...extensions)]),
    )
  return certificateFromDer(signDer(ca.key, body)).pem
}

export const hasExpired = (pem: string): boolean => Date.parse(new X509Certificate(pem).validTo) < Date.now()

/** Whether a peer that trusts `ca` accepts the certificate now. It uses Node's parser, so that certlet does not judge itself. */
export function isAccepted(pem: string | undefined, ca: Issuer, usage = CLIENT_AUTH): boolean {
  if (!pem) return false
  const certificate = new X509Certificate(pem)
  const isCurrent = Date.parse(certificate.validFrom) <= Date.now() && !hasExpired(pem)
  return isCurrent && certificate.keyUsage?.includes(usage) !== false && certificate.verify(ca.certificate.publicKey)
}

/** The values of one attribute, such as "CN", in a certificate's subject. */
export function subjectValues(pem: string, attribute: string): string[] {
  const parts = new X509Certificate(pem).subject.split('\n')
  return parts.filter((part) => part.startsWith(`${attribute}=`)).map((part) => part.slice(attribute.length + 1))
}
