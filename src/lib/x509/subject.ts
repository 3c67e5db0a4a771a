import { printable } from '../text.js'
import * as der from './der.js'

export const ATTRIBUTES = { CN: '2.5.4.3', C: '2.5.4.6', L: '2.5.4.7', ST: '2.5.4.8', O: '2.5.4.10', OU: '2.5.4.11' }
const LABELS = new Map(Object.entries(ATTRIBUTES).map(([label, oid]) => [oid, label]))

/** A kubelet's group and user name, to the API server and in its certificates. */
export const NODES_GROUP = 'system:nodes'
export const nodeUser = (name: string): string => `system:node:${name}`

/** Whether a subject, as `describeSubject` gives it, has a node's group or user name. */
export const isKubeletSubject = (subject: string): boolean =>
  subject.split(', ').some((part) => part === `O=${NODES_GROUP}` || part.startsWith(`CN=${nodeUser('')}`))

export function nodeOfUser(user = ''): string | undefined {
  const name = user.slice(nodeUser('').length)
  return user === nodeUser(name) ? name : undefined
}

export function subjectOf(...parts: [attribute: keyof typeof ATTRIBUTES, value: string][]): der.Element {
  return der.sequence(
    ...parts.map(([name, value]) => der.set(der.sequence(der.oid(ATTRIBUTES[name]), der.utf8(value)))),
  )
}

/** Who a client certificate is to the API server. */
export interface Identity {
  user: string
  groups: readonly string[]
}

export const nodeIdentity = (name: string): Identity => ({ user: nodeUser(name), groups: [NODES_GROUP] })

/** Of several common names, Go takes the last. The texts are not safe to print. */
export function identityOf({ subjectDer }: { subjectDer: Buffer }): Identity {
  const attributes = attributesOf(der.decode(subjectDer))
  const all = (wanted: string) => attributes.filter(({ oid }) => oid === wanted).map(({ text }) => text)
  return { user: all(ATTRIBUTES.CN).at(-1) ?? '', groups: all(ATTRIBUTES.O) }
}

/** "O=system:nodes, CN=system:node:a", safe to print. For people only: names are compared by their bytes. */
export function describeSubject(subject: der.Element): string {
  const parts = attributesOf(subject).map(({ oid, text }) => `${LABELS.get(oid) ?? oid}=${text}`)
  return printable(parts.join(', '))
}

const attributesOf = (subject: der.Element) => der.itemsOf(subject).flatMap(der.itemsOf).map(readAttribute)

function readAttribute(attribute: der.Element): { oid: string; text: string } {
  const [id, value] = der.itemsOf(attribute)
  const oid = der.oidOf(id)
  const bytes = der.bytesOf(value)
  // node-forge has already decoded a BMPString.
  const text = der.is(value, der.Type.BMPSTRING)
    ? String(value?.value)
    : bytes.toString(der.is(value, der.Type.UTF8) ? 'utf8' : 'latin1')
  return { oid, text }
}
