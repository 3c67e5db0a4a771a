import { join } from 'node:path'
import { NameIndex, SanOwners } from '../../../core/context/san-owners.js'
import { CLUSTER_RECORD, type ClusterRecord, readClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { chooseNames, givenNames, type NameChoice } from '../../../core/node/san-policy.js'
import { cachedUntilChanged } from '../../../core/service/file-stamp.js'
import { Refusal } from '../../../core/service/http.js'
import { quoted } from '../../../lib/text.js'
import { inRange, isAddress, normalizeName, normalizeSan } from '../../../lib/x509/names.js'
import type { Claims } from '../protocol.js'
import { refusing } from './reading.js'

export const UNSEEN = 'the node did not connect from it, and neither --allow-cidr nor sans.admit covers it'

export interface Applicant {
  spec: NodeSpec
  /** What its attestor vouched for. */
  attested: readonly string[]
  claims: Claims
  source: string
}

export interface Choice extends NameChoice {
  /** All that the node says it has, believed or not. */
  claimed: Set<string>
}

/** Decides which names a node gets. It follows the folder node by node, so that no request reads all nodes. */
export class Names {
  #index: { folder: ClusterFolder; nodes: readonly NodeSpec[]; holders: SanOwners } | undefined
  readonly #cluster: () => ClusterRecord | undefined
  readonly #changed = new Set<string>()
  /** The names in certificates that are being issued, and are not recorded yet. */
  readonly #reserved = new NameIndex()

  constructor(
    folder: ClusterFolder,
    private readonly allowCidrs: readonly string[],
  ) {
    this.#cluster = cachedUntilChanged([join(folder.dir, CLUSTER_RECORD)], () => readClusterRecord(folder.dir))
    folder.state.watch((node) => this.#changed.add(node))
    this.#holders(folder)
  }

  choose(folder: ClusterFolder, { spec, attested, claims, source }: Applicant): Choice {
    const interfaces = claims.interfaces.flatMap(({ address, device, temporary }) => {
      const name = normalizeName(address)
      return name !== undefined && isAddress(name) ? [{ address: name, device, temporary }] : []
    })
    const { nodeAddresses = [] } = folder.find(spec.name) ? folder.state.get(spec.name) : {}
    const dialled = [...attested, ...nodeAddresses, ...claims.dialled.map(dialledName)]
    const cluster = this.#cluster()
    const believed = (name: string): boolean =>
      name === source || attested.includes(name) || this.allowCidrs.some((range) => inRange(name, range))
    const sources = {
      spec,
      reached: [],
      interfaces,
      dialled,
      apiEndpoints: [claims.apiEndpoint, cluster?.apiEndpoint].flatMap((host) => normalizeName(host ?? '') ?? []),
      serviceRanges: cluster?.serviceRanges ?? [],
      settings: folder.settings.sans,
      holderOf: (name: string) => this.holderOf(folder, spec.name, name),
      isShared: (name: string) => this.#holders(folder).isGivenToOther(spec.name, name),
      doubt: (name: string) => (believed(name) ? undefined : UNSEEN),
    }
    const claimed = new Set([...dialled, ...interfaces.map(({ address }) => address)])
    return { ...refusing(403, () => chooseNames(sources)), claimed }
  }

  holderOf(folder: ClusterFolder, node: string, name: string): string | undefined {
    return this.#holders(folder).otherThan(node, name) ?? this.#reserved.otherThan(node, name)
  }

  /** An entry that no operator wrote has no right to names that are taken. */
  refuseTaken(folder: ClusterFolder, spec: NodeSpec): void {
    for (const name of givenNames(spec, [])) {
      const holder = this.holderOf(folder, spec.name, name)
      if (holder !== undefined) throw new Refusal(409, 'name-taken', `${name} belongs to ${holder}`, release(holder))
    }
  }

  /** A certificate that lacks what clients dial would be installed, proven, and of no use. */
  refuseWithheld(folder: ClusterFolder, node: string, { withheld: [first] }: NameChoice): void {
    if (!first) return
    const holder = this.holderOf(folder, node, first.name)
    const admit =
      `If it is this node's, add it with: certlet node edit ${node} --extra-sans ${first.name}, or cover it with ` +
      "the service's --allow-cidr or with sans.admit. If it no longer is, put it in sans.exclude."
    const message = `clients dial ${node} at ${first.name}, which is left out: ${first.reason}`
    throw new Refusal(403, 'dialled-name-withheld', message, holder === undefined ? admit : release(holder))
  }

  /** Keeps the names from other nodes until `work` has recorded them, or has failed. */
  async reserving<T>(node: string, names: readonly string[], work: () => Promise<T>): Promise<T> {
    this.#reserved.set(node, names)
    try {
      return await work()
    } finally {
      this.#reserved.set(node, [])
    }
  }

  #holders(folder: ClusterFolder): SanOwners {
    if (this.#index?.folder !== folder || this.#index.nodes !== folder.nodes)
      this.#index = { folder, nodes: folder.nodes, holders: new SanOwners(folder) }
    else for (const node of this.#changed) this.#index.holders.reread(node)
    this.#changed.clear()
    return this.#index.holders
  }
}

function release(holder: string): string {
  return `If ${holder} has given it up, let that node renew first, or forget it: certlet node remove ${holder}`
}

function dialledName(text: string): string {
  const name = normalizeSan(text)
  if (name !== undefined) return name
  throw new Refusal(400, 'bad-name', `${quoted(text)} is not an address`, "Check the kubelet's --node-ip.")
}
