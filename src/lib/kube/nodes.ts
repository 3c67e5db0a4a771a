import { InputError } from '../errors.js'
import { quoted } from '../text.js'
import { isAddress, normalizeName, parseName } from '../x509/names.js'
import { at, listAt, textAt } from './json.js'

/** What certlet keeps of a Node. The kubelet writes its own addresses, so they are not trusted. */
export interface KubeNode {
  name: string
  controlPlane: boolean
  windows: boolean
  internalIp: string | undefined
  addresses: string[]
  bootId?: string | undefined
  kubeletPort?: number | undefined
  kubeletVersion?: string | undefined
}

const MAX_ADDRESSES = 100
/** The admission plugin NodeRestriction keeps a kubelet from giving its Node this label. */
export const CONTROL_PLANE_LABEL = 'node-role.kubernetes.io/control-plane'
export const CONTROL_PLANE_NODES = `/api/v1/nodes?labelSelector=${encodeURIComponent(CONTROL_PLANE_LABEL)}`
const CONTROL_PLANE_LABELS = [CONTROL_PLANE_LABEL, 'node-role.kubernetes.io/master']

export function readNode(item: unknown): KubeNode {
  // The items of a list from the API server have no kind of their own.
  const kind = textAt(item, 'kind') ?? 'Node'
  const name = textAt(item, 'metadata', 'name')
  if (kind !== 'Node' || name === undefined) {
    const cause =
      kind === 'Node' ? 'an item has no metadata.name, so it is not a Node' : `a ${quoted(kind)} is not a Node`
    throw new InputError('not-a-node', cause, 'Give the output of: kubectl get nodes -o json')
  }
  const labels = at(item, 'metadata', 'labels')
  const system = textAt(labels, 'kubernetes.io/os') ?? textAt(item, 'status', 'nodeInfo', 'operatingSystem')
  const addresses = new Set<string>()
  let internalIp: string | undefined
  for (const entry of listAt(item, 'status', 'addresses')) {
    const address = normalizeName(textAt(entry, 'address') ?? '')
    if (address === undefined) continue
    if (at(entry, 'type') === 'InternalIP' && isAddress(address)) internalIp ??= address
    if (addresses.add(address).size === MAX_ADDRESSES) break
  }
  const port = Number(at(item, 'status', 'daemonEndpoints', 'kubeletEndpoint', 'Port'))
  return {
    name: parseName(name, 'the Node name'),
    controlPlane: CONTROL_PLANE_LABELS.some((label) => at(labels, label) !== undefined),
    windows: system === 'windows',
    internalIp,
    addresses: [...addresses],
    bootId: textAt(item, 'status', 'nodeInfo', 'bootID'),
    kubeletPort: Number.isInteger(port) && port > 0 && port < 65_536 ? port : undefined,
    kubeletVersion: textAt(item, 'status', 'nodeInfo', 'kubeletVersion'),
  }
}

function hasReadyStatus(node: unknown, status: string): boolean {
  return listAt(node, 'status', 'conditions').some(
    (each) => at(each, 'type') === 'Ready' && at(each, 'status') === status,
  )
}

export const isReady = (node: unknown): boolean => hasReadyStatus(node, 'True')

/** Its kubelet has stopped reporting. */
export const isSilent = (node: unknown): boolean => hasReadyStatus(node, 'Unknown')

export const nodePath = (name: string): string => `/api/v1/nodes/${encodeURIComponent(name)}`
