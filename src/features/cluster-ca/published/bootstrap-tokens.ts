import type { KubeClient } from '../../../lib/kube/client.js'
import { KUBE_SYSTEM, type Secret, secretsPath, secretText } from '../../../lib/kube/object.js'

/** Without its secret. */
interface BootstrapToken {
  /** Its Secret's. */
  name: string
  expires: Date | undefined
  signsClusterInfo: boolean
}

/** The tokens that have not expired. As in Kubernetes, one with an unreadable date has. */
export function listBootstrapTokens(api: KubeClient): Promise<BootstrapToken[]> {
  return api.list(`${secretsPath(KUBE_SYSTEM)}?fieldSelector=type%3Dbootstrap.kubernetes.io/token`, (item) => {
    const secret = item as Secret
    const expiration = secretText(secret, 'expiration')
    const expires = expiration ? new Date(expiration) : undefined
    const isValid = !expires || expires > new Date()
    const signsClusterInfo = secretText(secret, 'usage-bootstrap-signing') === 'true'
    return isValid ? { name: secret.metadata.name ?? '', expires, signsClusterInfo } : undefined
  })
}
