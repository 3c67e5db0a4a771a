import { asksSigner } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import { CertletError, codeOf, messageOf } from '../../errors.js'
import { quoted } from '../../text.js'
import type { Certificate, Chain } from '../../x509/certificate.js'
import { isAddress, normalizeName } from '../../x509/names.js'
import type { Run } from '../run.js'
import { MAY_INTERCEPT } from './outside.js'

const warned = new WeakSet<Run>()

/** Where a node's kubelet may be, the likeliest first. Its Node's address is the one that clients dial. */
function hostsOf(run: Run, spec: NodeSpec): string[] {
  const { name, target } = spec
  const own = isAddress(target) ? target : run.folder.lastAddressOf(spec)
  const ofNode = run.kubeNode(name)?.internalIp ?? run.nodeAddresses(name)?.find(isAddress)
  // A target that another node has too is a gateway, and the kubelet there is that node's.
  if (own && ofNode && run.holders.isGivenToOther(name, own)) return [ofNode]
  const addresses = [...new Set([own, ofNode])].filter((host) => host !== undefined)
  return addresses.length > 0 ? addresses : [normalizeName(target) ?? name]
}

/** An intercepting proxy's certificate would pass for the node's: stale, near its end, or free of a leaving CA. */
export function refuseIntercepted(run: Run, [leaf]: readonly Certificate[]): void {
  if (!leaf || run.cas.bundle.some((ca) => leaf.isSignedBy(ca))) return
  throw new CertletError(
    'proxy-intercepts',
    `the certificate that came through the proxy is from ${quoted(leaf.issuer)}, none of this folder's CAs`,
    "If that is the proxy's CA, have it pass the kubelets' port unopened. If not, the node needs a new certificate.",
  )
}

function fromProxy(run: Run, spec: NodeSpec, chain: Chain): Chain {
  if (!warned.has(run)) run.options.progress.warn(MAY_INTERCEPT)
  warned.add(run)
  // A kubelet that asks a signer may well have been served by the cluster's CA.
  if (!asksSigner(spec)) refuseIntercepted(run, chain)
  return chain
}

/** What the kubelet of a node without a login serves. The error's code is "port-closed" if every address refused. */
export async function lookFromOutside(run: Run, spec: NodeSpec): Promise<Chain> {
  const { kubeletPort } = run.folder.settingsOf(spec)
  const failures: { host: string; error: unknown }[] = []
  run.options.progress.step(spec.name, 'handshake')
  for (const host of hostsOf(run, spec)) {
    const seen = await run.outside
      .look(host, kubeletPort)
      .catch((error: unknown) => void failures.push({ host, error }))
    if (seen) return seen.route === 'proxy' ? fromProxy(run, spec, seen.chain) : seen.chain
  }
  const causes = failures.map(({ host, error }) => `${host}: ${messageOf(error).trim()}`)
  throw new CertletError(
    failures.every(({ error }) => codeOf(error) === 'ECONNREFUSED') ? 'port-closed' : 'no-handshake',
    `no TLS handshake with port ${kubeletPort} (${causes.join('; ')})`,
    "Read the kubelet's log on the node. If it runs, open the port to this machine, or give its address: certlet node edit NAME --target ADDRESS. Behind a proxy, add --kubelet-proxy env.",
  )
}
