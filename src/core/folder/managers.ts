// Distinguishes the nodes that certlet logs in to from those that renew by themselves.
import { CertletError } from '../../lib/errors.js'
import type { Manager, NodeSpec } from './model.js'

type Managed = Pick<NodeSpec, 'managedBy'>

export const managerOf = ({ managedBy = 'certlet' }: Managed): Manager => managedBy

/** Without a login, certlet can only make a TLS handshake with the node's kubelet. */
export const hasLogin = (node: Managed): boolean => managerOf(node) !== 'agent'

/** The kubelet renews through the signer. certlet still tries to log in, to deliver the CA files. */
export const usesSigner = (node: Managed): boolean => managerOf(node) === 'signer'

/** Whether certlet replaces kubelet.crt and kubelet.key. */
export const isManagedByCertlet = (node: Managed): boolean => managerOf(node) === 'certlet'

export const whyNoLogin = (node: Managed): string =>
  `it is managed by its ${managerOf(node)}, so certlet does not log in to it`

export const whyNotManagedByCertlet = (node: Managed): string =>
  usesSigner(node) ? 'it is managed by its signer, so its kubelet keeps its own certificate' : whyNoLogin(node)

export const manageByCertletCommand = (name: string): string => `certlet node edit ${name} --managed-by certlet`

export function noLoginError(node: Managed): CertletError {
  const hint = `To have certlet log in again: ${manageByCertletCommand('NAME')}`
  return new CertletError('not-managed', whyNoLogin(node), hint)
}
