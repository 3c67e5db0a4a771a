import { join } from 'node:path'
import { NameIndex, SanOwners } from '../../../core/context/san-owners.js'
import { CLUSTER_RECORD, type ClusterRecord, readClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { chooseNames, givenNames, type NameChoice } from '../../../core/node/san-policy.js'
import { cachedUntilChanged } from '../../../core/service/file-stamp.js'
import { forbidden, Refusal } from '../../../core/service/http.js'
import { quoted } from '../../../lib/text.js'
import { inRange, isAddress, normalizeName, normalizeSan } from '../../../lib/x509/names.js'
import type { Claims } from '../protocol.js'
import { refusing, type SignedRequest } from './requests.js'

export const UNVERIFIED = 'the node did not connect from it, and neither --allow-cidr nor sans.admit covers it'

type ClaimingRequest = SignedRequest<{ claims: Claims }>

/** Decides which names a node gets. Its index is updated node by node, so that a request never reads all nodes. */
export class NamePolicy {
  #index: { folder: ClusterFolder; nodes: readonly NodeSpec[]; owners: SanOwners } | undefined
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
    this.#owners(folder)
  }

  /** Its attestor has verified the `attested` names. The result's `claimed` has all that it claims, granted or not. */
  choose(folder: ClusterFolder, spec: NodeSpec, attested: readonly string[], { payload, source }: ClaimingRequest) {
    const { claims } = payload
    const interfaces = claims.interfaces.flatMap(({ address, device, temporary }) => {
      const name = normalizeName(address)
      return name !== undefined && isAddress(name) ? [{ address: name, device, temporary }] : []
    })
    const { nodeAddresses = [] } = folder.find(spec.name) ? folder.state.get(spec.name) : {}
    const dialled = [...attested, ...nodeAddresses, ...claims.dialled.map(dialledName)]
    const cluster = this.#cluster()
    const isVerified = (name: string): boolean =>
      name === source || attested.includes(name) || this.allowCidrs.some((range) => inRange(name, range))
    const sources = {
      spec,
      reached: [],
      interfaces,
      dialled,
      apiEndpoints: [claims.apiEndpoint, cluster?.apiEndpoint].flatMap((host) => normalizeName(host ?? '') ?? []),
      serviceRanges: cluster?.serviceRanges ?? [],
      settings: folder.settings.sans,
      holderOf: (name: string) => this.#ownerOf(folder, spec.name, name),
      isShared: (name: string) => this.#owners(folder).isGivenToOther(spec.name, name),
      doubt: (name: string) => (isVerified(name) ? undefined : UNVERIFIED),
    }
    const claimed = new Set([...dialled, ...interfaces.map(({ address }) => address)])
    return { ...refusing(403, () => chooseNames(sources)), claimed }
  }

  #ownerOf(folder: ClusterFolder, node: string, name: string): string | undefined {
    return this.#owners(folder).otherThan(node, name) ?? this.#reserved.otherThan(node, name)
  }

  /** An entry that the service makes by itself may not have a name that another node has. */
  refuseTaken(folder: ClusterFolder, spec: NodeSpec): void {
    for (const name of givenNames(spec, [])) {
      const owner = this.#ownerOf(folder, spec.name, name)
      if (owner !== undefined) throw new Refusal(409, 'name-taken', `${name} belongs to ${owner}`, releaseHint(owner))
    }
  }

  /** A certificate without an address that clients dial would install cleanly, and then fail for those clients. */
  refuseWithheld(folder: ClusterFolder, node: string, { withheld: [first] }: NameChoice): void {
    if (!first) return
    const owner = this.#ownerOf(folder, node, first.name)
    const admit =
      `If it is this node's, add it with: certlet node edit ${node} --extra-sans ${first.name}, or cover it with ` +
      "the service's --allow-cidr or with sans.admit. If it no longer is, put it in sans.exclude."
    const message = `clients dial ${node} at ${first.name}, which is left out: ${first.reason}`
    throw forbidden('dialled-name-withheld', message, owner === undefined ? admit : releaseHint(owner))
  }

  /** Keeps other nodes from getting the names until `work` has recorded them, or has failed. */
  async withReserved<T>(node: string, names: readonly string[], work: () => Promise<T>): Promise<T> {
    this.#reserved.set(node, names)
    try {
      return await work()
    } finally {
      this.#reserved.set(node, [])
    }
  }

  #owners(folder: ClusterFolder): SanOwners {
    if (this.#index?.folder !== folder || this.#index.nodes !== folder.nodes)
      this.#index = { folder, nodes: folder.nodes, owners: new SanOwners(folder) }
    else for (const node of this.#changed) this.#index.owners.reread(node)
    this.#changed.clear()
    return this.#index.owners
  }
}

const releaseHint = (owner: string): string =>
  `If ${owner} has given it up, let that node renew first, or remove it: certlet node remove ${owner}`

function dialledName(text: string): string {
  const name = normalizeSan(text)
  if (name !== undefined) return name
  throw new Refusal(400, 'bad-name', `${quoted(text)} is not an address`, "Check the kubelet's --node-ip.")
}
