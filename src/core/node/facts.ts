import type { KeyObject } from 'node:crypto'
import { SECOND } from '../../lib/duration.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { normalizeName } from '../../lib/x509/names.js'
import { fromKernelHex, type InterfaceAddress, readAddresses } from './addresses.js'
import { type CaRecords, readCaRecords } from './ca-records.js'
import { keyMismatch } from './cipher-suites.js'
import { type KubeletFacts, type KubeletNeeds, readKubelet, readNeeds } from './kubelet.js'
import { KubeletSettings } from './kubelet-settings.js'
import { type LastRestart, readLastRestart } from './last-restart.js'
import type { Reply } from './reply.js'

/** A certificate and its key, as a node's files hold them. */
export interface Pair {
  chain: Certificate[]
  /** The key is missing, or is another certificate's: no kubelet starts on it. */
  broken: boolean
  /** Why the kubelet's cipher suites cannot use the key. */
  unusable?: string | undefined
}

/** What a status needs of a node. */
export interface BasicFacts {
  addresses: InterfaceAddress[]
  /** The host of the API server that its kubelet talks to. */
  apiEndpoint: string | undefined
  installed: Pair
  kubelet: KubeletNeeds
  /** The address on the node at which the kubelet's port is open, if it is. Only the full facts have it. */
  listener: string | undefined
  hasOpenssl: boolean
}

export interface CaFacts extends CaRecords {
  bundle: Certificate[]
  /** In the API server's certificates folder. */
  apiBundle: Certificate[]
  apiServerVerifies: boolean
  hasKey: boolean
  /** Null if openssl could not read the key; undefined on a node without openssl. */
  publicKey: KeyObject | null | undefined
}

/** What a change needs. */
export interface Facts extends BasicFacts {
  kubelet: KubeletFacts
  ca: CaFacts
  /** The generation in use; empty while the pair is plain files, or absent. */
  current: string
  lastRestart: LastRestart
  /** Positive when the node's clock is ahead of the operator's. */
  clockSkewMs: number
}

export interface History extends Facts {
  previous: (Pair & { generation: string }) | undefined
  original: Pair | undefined
}

export function readBasicFacts(reply: Reply, kubelet = readNeeds(new KubeletSettings(reply))): BasicFacts {
  const installed = readPair(reply, 'installed', 'public-key', kubelet)
  const endpoint = /^["']?https?:\/\/(\[[^\]]+\]|[^:/"']+)/.exec(reply.text('api-endpoint') ?? '')?.[1]
  const bound = fromKernelHex(reply.text('listener') ?? '')
  const everywhere = bound === undefined || bound === '::' || bound === '0.0.0.0'
  return {
    addresses: readAddresses(reply),
    apiEndpoint: normalizeName(endpoint ?? ''),
    installed: { ...installed, broken: installed.broken || reply.has('key-missing') },
    kubelet,
    listener: reply.has('listener') ? (everywhere ? '127.0.0.1' : bound) : undefined,
    hasOpenssl: reply.has('has-openssl'),
  }
}

/** The node read its clock at some moment between `askedAt` and now. */
export function readFacts(reply: Reply, askedAt: number): Facts {
  const clock = Number.parseInt(reply.text('clock') ?? '', 10) * SECOND
  const kubelet = readKubelet(reply)
  return {
    ...readBasicFacts(reply, kubelet),
    kubelet,
    ca: {
      bundle: reply.certificates('ca-bundle'),
      apiBundle: reply.certificates('api-bundle'),
      apiServerVerifies: reply.has('api-server-verifies'),
      hasKey: reply.has('has-ca-key'),
      publicKey: reply.publicKey('ca-public-key'),
      ...readCaRecords(reply),
    },
    current: reply.generation('current'),
    lastRestart: readLastRestart(reply),
    clockSkewMs: Number.isFinite(clock) ? clock - Math.min(Math.max(clock, askedAt - SECOND), Date.now()) : 0,
  }
}

export function readHistory(reply: Reply, askedAt: number): History {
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
