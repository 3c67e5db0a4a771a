import { Flags } from '@oclif/core'

const kubeconfigFlag = Flags.custom({ helpGroup: 'KUBERNETES', helpValue: 'FILE' })
const contextFlag = Flags.custom({ helpGroup: 'KUBERNETES', helpValue: 'NAME' })

export const kubeFlags = {
  // Not bound to KUBECONFIG: a folder with no pinned cluster trusts the flag, but checks the shell's kubeconfig first.
  kubeconfig: kubeconfigFlag({ summary: 'Use this kubeconfig, not KUBECONFIG or ~/.kube/config.' }),
  context: contextFlag({ summary: "Use this context, not the kubeconfig's current one." }),
}

/** Not bound to variables: one that is set for KubeVirt nodes must not decide where the CA key goes. */
export const signerClusterFlags = {
  'infra-kubeconfig': kubeconfigFlag({
    summary: "The kubeconfig of the cluster that holds the signer's Secret and Lease, if not the one that it serves.",
  }),
  'infra-context': contextFlag({
    summary: 'A context of --infra-kubeconfig, if not its current one.',
    dependsOn: ['infra-kubeconfig'],
  }),
}
