import { Flags } from '@oclif/core'

export const kubeFlags = {
  // Not bound to KUBECONFIG: a folder with no pin believes the flag, but not whatever the shell happens to point at.
  kubeconfig: Flags.string({
    summary: 'Ask Kubernetes through this kubeconfig, in place of KUBECONFIG or ~/.kube/config.',
    helpValue: 'FILE',
  }),
  context: Flags.string({ summary: "Use this context, not the kubeconfig's current one.", helpValue: 'NAME' }),
}
