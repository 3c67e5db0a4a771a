// Checks of a kubelet's login to the API server.

import type { KeyObject } from 'node:crypto'
import { quoted } from '../text.js'
import type { Certificate } from '../x509/certificate.js'
import { isSameKey } from '../x509/public-key.js'
import { NODES_GROUP, nodeUser } from '../x509/subject.js'

/** Why this is not a client certificate of that node, for that key; undefined if it is. */
export function clientCertificateProblem(
  leaf: Certificate | undefined,
  name: string,
  key: KeyObject,
): string | undefined {
  if (!leaf) return 'there is no certificate in it'
  if (!isSameKey(leaf.publicKey, key)) return 'it is for another key'
  if (leaf.subject !== `O=${NODES_GROUP}, CN=${nodeUser(name)}`) return `its subject is ${quoted(leaf.subject)}`
  if (leaf.isCa) return 'it is a CA'
  if (leaf.notAfter < new Date()) return `it expired at ${leaf.notAfter.toISOString()}`
  return undefined
}

/** A kubelet sends its certificate only over HTTPS, and has no use for a login, a query or a fragment in the URL. */
export function isApiServerUrl(text: string): boolean {
  return /^https:\/\/[!-~]+$/.test(text) && !/[@?#]/.test(text) && URL.canParse(text)
}
