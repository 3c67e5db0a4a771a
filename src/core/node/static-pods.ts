// What holds for every static pod of a control plane.
import { CertletError } from '../../lib/errors.js'
import { hostPort } from '../../lib/net/dial.js'
import { listed, printable } from '../../lib/text.js'

export const MAX_MANIFEST_BYTES = 256 * 1024

/** The address at which a node reaches its own listener, bypassing any load balancer. */
export function localAddress(bindAddress: string, port: number | string): string {
  return hostPort(['', '0.0.0.0', '::'].includes(bindAddress) ? '127.0.0.1' : bindAddress, port)
}

/** The kubelet runs every file in its manifests folder but dotfiles, whatever the name ends in. */
export function rivalManifests(rivals: readonly string[], manifest: string): CertletError {
  return new CertletError(
    'rival-manifest',
    printable(`the kubelet may run ${listed(rivals)} in place of ${manifest}`),
    'Move it out of the manifests folder. If it was the one in use, that pod restarts.',
  )
}
