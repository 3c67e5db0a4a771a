import type { NodeSpec } from '../../cluster/model.js'
import { CertletError, codeOf, messageOf } from '../../errors.js'
import type { Chain } from '../../x509/certificate.js'
import { isAddress, normalizeName } from '../../x509/names.js'
import type { Run } from '../run.js'
import { MAY_INTERCEPT } from './outside.js'

const warned = new WeakSet<Run>()

/** Where a node's kubelet may be, the likeliest first. Its Node's address is the one that clients dial. */
function hostsOf(run: Run, { name, target }: NodeSpec): string[] {
  const own = isAddress(target) ? target : run.folder.memory.get(name).address
  const ofNode = run.kubeNode(name)?.internalIp ?? run.nodeAddresses(name)?.find(isAddress)
  const addresses = [...new Set([own, ofNode])].filter((host) => host !== undefined)
  return addresses.length > 0 ? addresses : [normalizeName(target) ?? name]
}

/** What the kubelet of a node without a login serves. The error's code is "port-closed" if every address refused. */
export async function lookFromOutside(run: Run, spec: NodeSpec): Promise<Chain> {
  const { kubeletPort } = run.folder.settingsOf(spec)
  const failures: { host: string; error: unknown }[] = []
  run.options.progress.step(spec.name, 'handshake')
  for (const host of hostsOf(run, spec)) {
    try {
      const { chain, route } = await run.outside.look(host, kubeletPort)
      if (route === 'proxy' && !warned.has(run)) {
        warned.add(run)
        run.options.progress.warn(MAY_INTERCEPT)
      }
      return chain
    } catch (error) {
      failures.push({ host, error })
    }
  }
  const causes = failures.map(({ host, error }) => `${host}: ${messageOf(error).trim()}`)
  throw new CertletError(
    failures.every(({ error }) => codeOf(error) === 'ECONNREFUSED') ? 'port-closed' : 'no-handshake',
    `no TLS handshake with port ${kubeletPort} (${causes.join('; ')})`,
    "Read the kubelet's log on the node. If it runs, open the port to this machine, or give its address: certlet node edit NAME --target ADDRESS. Behind a proxy: --kubelet-proxy",
  )
}
