// The one place that tells the nodes which certlet logs in to from those that renew by themselves.
import { CertletError } from '../../lib/errors.js'
import type { Manager, NodeSpec } from './model.js'

type Managed = Pick<NodeSpec, 'managedBy'>

/** A manager other than certlet. Every table that is keyed by it must get a row for a new one. */
export type OtherManager = Exclude<Manager, 'certlet'>

export const managerOf = ({ managedBy = 'certlet' }: Managed): Manager => managedBy

/** Without a login, all that certlet can do to a node is a TLS handshake with its kubelet. */
export const hasLogin = (node: Managed): boolean => managerOf(node) !== 'agent'

/** Its kubelet keeps its own pair. It has a login all the same, for the CA files, though that need not work. */
export const usesSigner = (node: Managed): boolean => managerOf(node) === 'signer'

/** Whether kubelet.crt and kubelet.key are certlet's to replace. */
export const isManagedByCertlet = (node: Managed): boolean => managerOf(node) === 'certlet'

export function otherManagerOf(node: Managed): OtherManager | undefined {
  const manager = managerOf(node)
  return manager === 'certlet' ? undefined : manager
}

export const whyNoLogin = (node: Managed): string =>
  `it is managed by its ${managerOf(node)}, so certlet does not log in to it`

export const whyNotManagedByCertlet = (node: Managed): string =>
  usesSigner(node) ? 'it is managed by its signer, so its kubelet keeps its own certificate' : whyNoLogin(node)

export const manageByCertletCommand = (name: string): string => `certlet node edit ${name} --managed-by certlet`

export function noLoginError(node: Managed): CertletError {
  return new CertletError(
    'not-managed',
    whyNoLogin(node),
    `To have certlet log in again: ${manageByCertletCommand('NAME')}`,
  )
}
