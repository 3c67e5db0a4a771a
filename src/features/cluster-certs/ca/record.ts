// The record of changes to kubeadm's CAs. Every control plane has a copy, so any machine can continue a rotation.
import * as z from 'zod/mini'
import { ROTATION_STAGES } from '../../../core/ca-rotation/stages.js'
import { CertletError } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { certificate, certificates } from '../../../lib/x509/codecs.js'
import { keyIdOf, keyInfoOf } from '../../../lib/x509/public-key.js'

const VERSION = 1
export const MAX_RECORD_BYTES = 256 * 1024
export const CA_NAMES = ['ca', 'etcd-ca', 'front-proxy-ca'] as const

const time = z.iso.datetime({ offset: true })

const pair = z.object({
  name: z.enum(CA_NAMES),
  from: certificate,
  to: certificate,
  /** What the API server sends after a leaf of the old CA, and after one of the new. Empty except for `ca`. */
  fromChain: certificates,
  toChain: certificates,
})
export type CaPair = z.infer<typeof pair>

const rotation = z.object({
  stage: z.enum(ROTATION_STAGES),
  path: z.enum(['cross-signed', 'compromised']),
  began: time,
  cas: z.array(pair),
  /** When the API's copies first had the new CAs. */
  publishedAt: z.optional(time),
  /** The old CA's clients are refused and their CSRs deleted, so the controller manager may sign with the new CA. */
  clientsRefused: z.optional(z.boolean()),
  /** The operator has accepted that nodes which are reached by pod get logins from the new CA. */
  acceptsPods: z.optional(z.boolean()),
})
export type ClusterRotation = z.infer<typeof rotation>

const change = z.extend(pair, {
  kind: z.enum(['extended', 'rotated', 'aborted']),
  lifetimeMs: z.optional(z.number()),
  /** When the API's copies had the change. An extension under way has none. */
  publishedAt: z.optional(time),
  isComplete: z.boolean(),
})
export type CaChange = z.infer<typeof change>

/** A certificate that `kube-root-ca.crt` held until `publishedAt`. A pod from before that may still hold it. */
const earlierRoot = z.object({ kind: z.enum(['extended', 'rotated']), certificate, publishedAt: time })
export type EarlierRoot = z.infer<typeof earlierRoot>

const schema = z.object({
  /** Of two copies, the one with the higher number is the later. */
  sequence: z.int().check(z.nonnegative()),
  rotation: z.optional(rotation),
  /** How the last rotation ended. */
  ended: z.optional(z.enum(['finished', 'aborted'])),
  /** The last change of each CA. */
  changes: z.array(change),
  /** The CAs that are no longer trusted, the latest first. `writeCaRecord` keeps this list. */
  retired: z.optional(z.array(z.object({ name: z.enum(CA_NAMES), certificate }))),
  /** The earliest first. `writeCaRecord` keeps this list too. */
  earlierRoots: z.optional(z.array(earlierRoot)),
})
export type CaRecord = z.infer<typeof schema>

export function formatCaRecord(record: CaRecord): string {
  return `${JSON.stringify({ version: VERSION, ...z.encode(schema, record) }, null, 2)}\n`
}

/** `path` is for the error. */
export function parseCaRecord(text: string, path: string): CaRecord | CertletError {
  const json = text.length > MAX_RECORD_BYTES ? undefined : parseJson(text.trim())
  const version = z.object({ version: z.int() }).safeParse(json).data?.version
  if (version !== undefined && version > VERSION) {
    const cause = `${printable(path)} has format ${version}, from a newer certlet`
    return new CertletError('newer-format', cause, 'Upgrade certlet on this machine.')
  }
  const record = version === VERSION ? z.safeParse(schema, json).data : undefined
  const hint = 'Copy it from another control plane, or restore it from a backup.'
  return record ?? new CertletError('bad-ca-record', `${printable(path)} is damaged`, hint)
}

interface PkiFolder {
  pkiFolder: string
}

/** Inside kubeadm's certificates folder, because the controller manager's pod mounts that. */
export const keptFolderOf = ({ pkiFolder }: PkiFolder): string => `${pkiFolder}/certlet/ca`
export const recordPathOf = (pki: PkiFolder): string => `${keptFolderOf(pki)}/record.json`

export const keptNameOf = ({ publicKey }: Pick<Certificate, 'publicKey'>): string =>
  keyIdOf(keyInfoOf(publicKey)).toString('hex')

/** During a rotation, each control plane has these two files for the old CA and for the new one. */
export const keptKeyPath = (pki: PkiFolder, ca: Certificate): string => `${keptFolderOf(pki)}/${keptNameOf(ca)}.key`
export const keptCertificatePath = (pki: PkiFolder, ca: Certificate): string =>
  `${keptFolderOf(pki)}/${keptNameOf(ca)}.crt`
