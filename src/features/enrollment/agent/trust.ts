import { X509Certificate } from 'node:crypto'
import { isIP } from 'node:net'
import { readPemFile } from '../../../core/folder/pem-file.js'
import { unreadable } from '../../../core/folder/storage/read-errors.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import { listed, quoted } from '../../../lib/text.js'
import { type Certificate, parseCertificates, toPem } from '../../../lib/x509/certificate.js'
import { isKubeletSubject } from '../../../lib/x509/subject.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { pinOf, SERVICE_IDENTITY } from '../protocol.js'
import type { AgentState } from './state.js'

export type Trust = AgentState['trust']

export function parsePin(text: string): string {
  const hex = /^sha256:([0-9a-f]{64})$/.exec(text.trim().toLowerCase())?.[1]
  if (hex) return `sha256:${hex}`
  const hint = "Give sha256: and 64 hex digits, the digest of the CA's public key (SPKI)."
  throw new InputError('bad-flag', `--ca-pin ${quoted(text)} is not a pin`, hint)
}

export const readCaFiles = (paths: readonly string[]): string => toPem(paths.flatMap(readCaFile))

function readCaFile(path: string): Certificate[] {
  let text: string
  try {
    text = readPemFile(path)
  } catch (error) {
    throw unreadable(path, error)
  }
  try {
    const certificates = parseCertificates(text)
    if (certificates.length === 0) throw new Error('it holds no certificate')
    return certificates
  } catch (error) {
    const hint = "Give the CA's certificate in PEM, such as pki/kubelet-ca.crt."
    throw new InputError('bad-ca-file', `${path}: ${messageOf(error)}`, hint)
  }
}

/** Replaces the kubelet CAs and pins with the service's bundle. An agent that had neither does not gain them. */
export function withServiceBundle(trust: Trust, bundle: readonly Certificate[]): Trust {
  return trust.cas || trust.pins.length > 0 ? { ...trust, cas: toPem(bundle), pins: [] } : trust
}

/** Why the server that sent this chain is not the service, or undefined if it is. */
export function serviceProblem(chain: Certificate[], host: string, trust: Trust, now: Date): string | undefined {
  const [leaf, ...sent] = chain
  if (!leaf) return 'it sent no certificate'
  // A pin only selects a trust anchor, and the chain is still verified: anyone can send a CA's certificate.
  const anchors = [...parseCertificates(trust.cas), ...sent.filter((ca) => trust.pins.includes(pinOf(ca)))]
  const withKubeletCa =
    anchors.length === 0
      ? 'no CA that it sent matches a pin'
      : (trustProblem(chain, anchors, now) ?? lacksIdentity(leaf))
  const withTlsCa = (): string | undefined =>
    trustProblem(chain, parseCertificates(trust.tlsCas), now) ?? belongsToKubelet(leaf)
  return (withKubeletCa && trust.tlsCas ? withTlsCa() : withKubeletCa) ?? lacksHost(leaf, host)
}

function belongsToKubelet({ subject }: Certificate): string | undefined {
  return isKubeletSubject(subject) ? `its certificate is a kubelet's (${quoted(subject)})` : undefined
}

function lacksIdentity(leaf: Certificate): string | undefined {
  if (leaf.uris.includes(SERVICE_IDENTITY)) return undefined
  return belongsToKubelet(leaf) ?? `its certificate lacks the name ${SERVICE_IDENTITY}`
}

function lacksHost(leaf: Certificate, host: string): string | undefined {
  const parsed = new X509Certificate(leaf.der)
  const match = isIP(host)
    ? parsed.checkIP(host)
    : parsed.checkHost(host.replace(/\.$/, ''), { subject: 'never', partialWildcards: false })
  return match ? undefined : `its certificate is for ${listed(leaf.sans, 5) || 'no host'}, not for ${host}`
}
