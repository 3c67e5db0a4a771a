// Finds the parts of a node's PKI by name.
import type { Certificate } from '../../lib/x509/certificate.js'
import type { CaFile, CaName, Component, ComponentName, Leaf, LeafName, NodePki } from './model.js'

/** The first of these that the node has. */
export function leafOf({ leaves }: NodePki, ...names: LeafName[]): Leaf | undefined {
  return names.flatMap((name) => leaves.filter((leaf) => leaf.name === name))[0]
}

export const componentOf = ({ components }: NodePki, name: ComponentName | undefined): Component | undefined =>
  components.find((component) => component.name === name)

export const caOf = ({ cas }: Pick<NodePki, 'cas'>, name: CaName): CaFile | undefined =>
  cas.find((ca) => ca.name === name)

export const caCertificatesOf = (pki: NodePki, name: CaName): Certificate[] => caOf(pki, name)?.certificates ?? []

export const certificateFileOf = ({ storage }: Leaf): string =>
  storage.kind === 'files' ? storage.certificatePath : storage.kubeconfig

export const keyFileOf = ({ storage }: Leaf): string =>
  storage.kind === 'files' ? storage.keyPath : storage.kubeconfig

/** The first control plane is one that the operator chose. One that a Node led to must not add a CA of its own. */
export const clusterCasOf = ([first]: readonly { pki: NodePki }[]): Certificate[] =>
  first ? caCertificatesOf(first.pki, 'ca') : []
