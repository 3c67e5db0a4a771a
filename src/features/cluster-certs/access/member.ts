// What makes a host one of this cluster's control planes.
import type { NodeSpec } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { type CertletError, InputError } from '../../../lib/errors.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { casOfTarget, targetFor, targetsOf } from '../ca/targets.js'
import { caCertificatesOf, componentOf, leafOf } from '../lookup.js'
import type { CaName, LeafName, NodePki } from '../model.js'

export interface Member {
  readonly spec: NodeSpec
  readonly node: RemoteNode
  /** As last read, or as a renewal has left it. */
  pki: NodePki
  readonly nodeName: string
  /** The cluster's Nodes led to it: the operator did not choose it. */
  readonly isClaim: boolean
  /** When a renewal began that has not finished, by the node's clock. */
  readonly unfinishedSince: Date | undefined
}

/** A control plane that cannot be used: it did not answer, refused the login, or is not what it should be. */
export interface Unreachable {
  spec: NodeSpec
  error: CertletError
}

const KUBEADM_LOGINS: readonly LeafName[] = ['admin.conf', 'controller-manager.conf', 'scheduler.conf']

export function refuseOtherKind(name: string, pki: NodePki, { toChange }: { toChange: boolean }): void {
  const { distribution } = pki.facts.kubelet
  const notKubeadm = (why: string, hint: string): InputError =>
    new InputError('not-kubeadm', `${name} is not a control plane of kubeadm's: ${why}`, hint)
  const useOwnTool = 'Renew its certificates with the tool that set it up.'
  if (distribution) throw notKubeadm(`${distribution} manages it`, useOwnTool)
  if (!componentOf(pki, 'kube-apiserver')) {
    const hint =
      'Name a control plane. In a cluster folder, certlet node edit corrects a role. ' +
      'If kube-apiserver.yaml was moved out of /etc/kubernetes/manifests, put it back.'
    throw new InputError('not-a-control-plane', `${name} is not a control plane: it has no API server`, hint)
  }
  if (!KUBEADM_LOGINS.some((login) => leafOf(pki, login)))
    throw notKubeadm(`it has none of ${KUBEADM_LOGINS.join(', ')}`, useOwnTool)
  if (caCertificatesOf(pki, 'ca').length === 0) {
    const hint = 'Restore ca.crt from a backup, or from another node of the cluster.'
    throw new InputError('no-cluster-ca', `${name} has no readable certificate of the cluster's CA`, hint)
  }
  if (toChange && !pki.facts.hasOpenssl)
    throw new InputError(
      'no-openssl',
      `${name} has no openssl, which makes and signs the keys`,
      'Install openssl on it.',
    )
}

/** With a stolen CA there is no overlap, so an interrupted rotation leaves control planes with no CA in common. */
function casInRotation({ caRecord }: NodePki, name: CaName): Certificate[] {
  const target = caRecord?.rotation && targetFor(targetsOf(caRecord), name)
  return target ? casOfTarget(target) : []
}

type Identified = Pick<Member, 'spec' | 'pki' | 'nodeName'>

/** Refuses a host that cannot stand beside the control planes that are known already. */
export function refuseConflict(added: Identified, members: readonly Identified[]): void {
  for (const member of members) {
    const differing = added.pki.cas.find(({ name, certificates }) => {
      const others = caCertificatesOf(member.pki, name)
      return others.length > 0 && !sharesCa(certificates, [...others, ...casInRotation(member.pki, name)])
    })
    if (differing) {
      const cause = `${member.spec.name} and ${added.spec.name} are in different clusters: their ${differing.name} differs`
      throw new InputError('other-cluster', cause, 'Name the control planes of one cluster at a time.')
    }
    if (member.nodeName === added.nodeName || member.spec.name === added.spec.name) {
      const hint = 'Name each machine once. For one that is in the cluster folder, give its name there.'
      throw new InputError(
        'shared-target',
        `${member.spec.target} and ${added.spec.target} both lead to the node ${added.nodeName}`,
        hint,
      )
    }
  }
}
