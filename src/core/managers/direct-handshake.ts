import { CertletError, codeOf, messageOf } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, type Chain, isSignedByAny } from '../../lib/x509/certificate.js'
import { isAddress, normalizeName } from '../../lib/x509/names.js'
import type { Context } from '../context/context.js'
import { MAY_INTERCEPT } from '../context/direct-probe.js'
import { usesSigner } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'

/** The addresses at which a node's kubelet may be, most likely first. Clients dial the Node's address. */
function hostsOf(context: Context, spec: NodeSpec): string[] {
  const { name, target } = spec
  const own = isAddress(target) ? target : context.folder.lastAddressOf(spec)
  const ofNode = context.cluster.node(name)?.internalIp ?? context.sans.nodeAddresses(name)?.find(isAddress)
  // A target that another node has too is a gateway, and the kubelet there is that node's.
  if (own && ofNode && context.sans.owners.isGivenToOther(name, own)) return [ofNode]
  const addresses = [...new Set([own, ofNode])].filter((host) => host !== undefined)
  return addresses.length > 0 ? addresses : [normalizeName(target) ?? name]
}

/** Otherwise an intercepting proxy's certificate would be judged as the node's. */
export function refuseIntercepted(context: Context, [leaf]: readonly Certificate[]): void {
  if (!leaf || isSignedByAny([leaf], context.cas.bundle)) return
  throw new CertletError(
    'proxy-intercepts',
    `the certificate that came through the proxy is from ${quoted(leaf.issuer)}, none of this folder's CAs`,
    "If that is the proxy's CA, turn off its TLS interception for the kubelets' port. If not, the node needs a new certificate.",
  )
}

/** The chain that a kubelet serves, with no login to its node. The error's code is "port-closed" if every address refused. */
export async function fetchChainDirectly(context: Context, spec: NodeSpec): Promise<Chain> {
  const { kubeletPort } = context.folder.settingsOf(spec)
  const failures: { host: string; error: unknown }[] = []
  context.progress.step(spec.name, 'handshake')
  for (const host of hostsOf(context, spec)) {
    const seen = await context.connections.probe
      .handshake(host, kubeletPort)
      .catch((error: unknown) => void failures.push({ host, error }))
    if (!seen) continue
    if (seen.route === 'proxy') context.progress.warn(MAY_INTERCEPT)
    // A kubelet that uses the signer may have a certificate from the cluster's CA.
    if (seen.route === 'proxy' && !usesSigner(spec)) refuseIntercepted(context, seen.chain)
    return seen.chain
  }
  const causes = failures.map(({ host, error }) => `${host}: ${messageOf(error).trim()}`)
  throw new CertletError(
    failures.every(({ error }) => codeOf(error) === 'ECONNREFUSED') ? 'port-closed' : 'no-handshake',
    `no TLS handshake with port ${kubeletPort} (${causes.join('; ')})`,
    "Read the kubelet's log on the node. If it runs, open the port to this machine, or give its address: certlet node edit NAME --target ADDRESS. Behind a proxy, add --kubelet-proxy env.",
  )
}
