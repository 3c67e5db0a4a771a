import { SECOND } from '../../lib/duration.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { normalizeName } from '../../lib/x509/names.js'
import { fromKernelHex, readAddresses } from './addresses.js'
import { keyMismatch } from './cipher-suites.js'
import { type KubeletNeeds, readKubelet, readNeeds } from './kubelet.js'
import { KubeletSettings } from './kubelet-settings.js'
import { readLastRestart } from './last-restart.js'
import { certificatesIn, type Reply } from './reply.js'

/** A certificate and its key, as a node's files hold them. */
export interface Pair {
  chain: Certificate[]
  /** The key is missing, or is another certificate's: no kubelet starts on it. */
  broken: boolean
  /** Why the kubelet's cipher suites cannot use the key. */
  unusable?: string | undefined
}

/** What a status needs of a node. */
export type BasicFacts = ReturnType<typeof readBasicFacts>
/** What a change needs. */
export type Facts = ReturnType<typeof readFacts>
export type CaFacts = ReturnType<typeof readCaFacts>
/** What a rollback needs. */
export type History = ReturnType<typeof readHistory>

export function readBasicFacts(reply: Reply, kubelet = readNeeds(new KubeletSettings(reply))) {
  const installed = readPair(reply, 'installed', 'public-key', kubelet)
  if (reply.has('key-missing')) installed.broken = true
  const endpoint = /^["']?https?:\/\/(\[[^\]]+\]|[^:/"']+)/.exec(reply.text('api-endpoint') ?? '')?.[1]
  const bound = fromKernelHex(reply.text('listener') ?? '')
  const address = bound === undefined || bound === '::' || bound === '0.0.0.0' ? '127.0.0.1' : bound
  return {
    addresses: readAddresses(reply),
    /** The host of the API server that its kubelet talks to. */
    apiEndpoint: normalizeName(endpoint ?? ''),
    installed,
    kubelet,
    /** The address on the node at which the kubelet's port is open, if it is. Only the full facts have it. */
    listener: reply.has('listener') ? address : undefined,
    hasOpenssl: reply.has('has-openssl'),
  }
}

/** The node read its clock at some moment between `askedAt` and now. */
export function readFacts(reply: Reply, askedAt: number) {
  const clock = Number.parseInt(reply.text('clock') ?? '', 10) * SECOND
  const kubelet = readKubelet(reply)
  return {
    ...readBasicFacts(reply, kubelet),
    kubelet,
    ca: readCaFacts(reply),
    /** The generation in use; empty while the pair is plain files, or absent. */
    current: reply.generation('current'),
    lastRestart: readLastRestart(reply),
    /** Positive when the node's clock is ahead of the operator's. */
    clockSkewMs: Number.isFinite(clock) ? clock - Math.min(Math.max(clock, askedAt - SECOND), Date.now()) : 0,
  }
}

export function readCaFacts(reply: Reply) {
  return {
    bundle: reply.certificates('ca-bundle'),
    /** In the API server's certificates folder. */
    apiBundle: reply.certificates('api-bundle'),
    apiServerVerifies: reply.has('api-server-verifies'),
    hasKey: reply.has('has-ca-key'),
    /** Null if openssl could not read the key; undefined on a node without openssl. */
    publicKey: reply.publicKey('ca-public-key'),
    /** The CAs that `--replace-ca` set aside. */
    replaced: reply.all('replaced-ca').flatMap((pem) => certificatesIn(pem)),
    /** How far CA rotations had come when its bundle was last written; empty if none has reached it. */
    history: reply.text('ca-history') ?? '',
    /** It had the CA key, and certlet took that back. */
    keyTakenBack: reply.has('ca-key-taken-back'),
  }
}

export function readHistory(reply: Reply, askedAt: number) {
  const generation = reply.generation('previous')
  const facts = readFacts(reply, askedAt)
  const pair = (name: string): Pair => readPair(reply, `${name}-chain`, `${name}-public-key`, facts.kubelet)
  return {
    ...facts,
    previous: generation ? { generation, ...pair('previous') } : undefined,
    original: reply.has('original-chain') ? pair('original') : undefined,
  }
}

function readPair(reply: Reply, chainSection: string, keySection: string, { requiredKey }: KubeletNeeds): Pair {
  const chain = reply.certificates(chainSection)
  const key = reply.publicKey(keySection)
  const [leaf] = chain
  if (!leaf || key === null || (key !== undefined && !matchesKey(leaf, key))) return { chain, broken: true }
  return { chain, broken: false, unusable: keyMismatch(requiredKey, leaf) }
}
