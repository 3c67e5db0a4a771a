import { stringify } from 'yaml'

interface OneContext {
  names: Record<'cluster' | 'user' | 'context', string>
  server: string
  /** PEM. */
  ca: string
  /** The user's fields, such as client-certificate. */
  user: Record<string, string>
}

export const embedded = (pem: string): string => Buffer.from(pem).toString('base64')

/** A kubeconfig with one context. */
export function kubeconfigText({ names, server, ca, user }: OneContext): string {
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: names.cluster, cluster: { server, 'certificate-authority-data': embedded(ca) } }],
    users: [{ name: names.user, user }],
    contexts: [{ name: names.context, context: { cluster: names.cluster, user: names.user } }],
    'current-context': names.context,
  }
  // Kubernetes reads YAML 1.1, in which a name such as "no" is not a string unless it is quoted.
  return stringify(config, { lineWidth: 0, version: '1.1' })
}
