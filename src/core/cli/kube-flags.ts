import { Flags } from '@oclif/core'

export const kubeFlags = {
  // Not bound to KUBECONFIG: a folder with no pinned cluster trusts the flag, but checks the shell's kubeconfig first.
  kubeconfig: Flags.string({
    summary: 'Use this kubeconfig, not KUBECONFIG or ~/.kube/config.',
    helpGroup: 'KUBERNETES',
    helpValue: 'FILE',
  }),
  context: Flags.string({
    summary: "Use this context, not the kubeconfig's current one.",
    helpValue: 'NAME',
    helpGroup: 'KUBERNETES',
  }),
}

/** Not bound to variables: one that is set for KubeVirt nodes must not decide where the CA key goes. */
export const signerClusterFlags = {
  'infra-kubeconfig': Flags.string({
    summary: "The kubeconfig of the cluster that holds the signer's Secret and Lease, if not the one that it serves.",
    helpGroup: 'KUBERNETES',
    helpValue: 'FILE',
  }),
  'infra-context': Flags.string({
    summary: 'A context of --infra-kubeconfig, if not its current one.',
    helpValue: 'NAME',
    helpGroup: 'KUBERNETES',
    dependsOn: ['infra-kubeconfig'],
  }),
}
