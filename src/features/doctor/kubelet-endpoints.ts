import type { NodeSpec } from '../../core/folder/model.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { type KubeNode, readNode } from '../../lib/kube/nodes.js'
import { normalizeName } from '../../lib/x509/names.js'
import { flagValues } from '../trust/index.js'

/** Where a Node says that its kubelet is. */
export interface KubeletEndpoint {
  name: string
  /** Undefined if no certificate can hold its name. */
  node: KubeNode | undefined
  /** The folder's entry for it, if there is one. */
  spec?: NodeSpec | undefined
  port: number
  /** The first address of each type. */
  addresses: Map<string, string>
}

/** Address types, as in --kubelet-preferred-address-types. */
export type AddressTypes = readonly string[]

/** What kubeadm and metrics-server's manifest both set. */
export const USUAL_ORDER: AddressTypes = ['InternalIP', 'ExternalIP', 'Hostname']
const BUILT_IN_ORDER: AddressTypes = ['Hostname', 'InternalDNS', 'InternalIP', 'ExternalDNS', 'ExternalIP']
const DEFAULT_PORT = 10250

export function listKubeletEndpoints(client: KubeClient): Promise<KubeletEndpoint[]> {
  return client.list('/api/v1/nodes', (item) => {
    const name = textAt(item, 'metadata', 'name') ?? ''
    const addresses = new Map<string, string>()
    for (const entry of listAt(item, 'status', 'addresses')) {
      const [type, address] = [textAt(entry, 'type'), normalizeName(textAt(entry, 'address') ?? '')]
      if (type && address && !addresses.has(type)) addresses.set(type, address)
    }
    const port = at(item, 'status', 'daemonEndpoints', 'kubeletEndpoint', 'Port')
    const node = normalizeName(name) === undefined ? undefined : readNode(item)
    return { name, node, addresses, port: typeof port === 'number' && port > 0 ? port : DEFAULT_PORT }
  })
}

/** The one address that each client dials: none of them tries a second. */
export function dialledAddresses(clients: readonly AddressTypes[], { addresses }: KubeletEndpoint): string[] {
  return [...new Set(clients.flatMap((order) => order.flatMap((type) => addresses.get(type) ?? []).slice(0, 1)))]
}

export function addressTypesOf(commandLine: readonly string[]): AddressTypes {
  const given = flagValues(commandLine, 'kubelet-preferred-address-types').flatMap((value) => value.split(','))
  return given.length > 0 ? given : BUILT_IN_ORDER
}
