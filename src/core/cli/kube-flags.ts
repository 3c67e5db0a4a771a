import { Flags } from '@oclif/core'

export const kubeFlags = {
  // Not bound to KUBECONFIG: a folder with no pin believes the flag, and wants proof of what the shell points at.
  kubeconfig: Flags.string({
    summary: 'Ask Kubernetes through this kubeconfig, in place of KUBECONFIG or ~/.kube/config.',
    helpValue: 'FILE',
  }),
  context: Flags.string({ summary: "Use this context, not the kubeconfig's current one.", helpValue: 'NAME' }),
}

/** Bound to no variable: one that is set for KubeVirt nodes must not decide where the CA key is. */
export const homeFlags = {
  'infra-kubeconfig': Flags.string({
    summary: "The kubeconfig of the cluster that holds the signer's Secret and Lease, if not the one that it serves.",
    helpValue: 'FILE',
  }),
  'infra-context': Flags.string({
    summary: 'A context of --infra-kubeconfig, if not its current one.',
    helpValue: 'NAME',
    dependsOn: ['infra-kubeconfig'],
  }),
}
