// `trust remove` gives clients their earlier CA file again, which may not cover what kubelets serve by now.

import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { readChain } from '../../../core/folder/ca-store.js'
import { hasLogin } from '../../../core/folder/managers.js'
import { lookIfListening } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { inParallel } from '../../../core/rollout/limits.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import { listed, printable, quoted } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { ControlPlaneNode } from '../api-server/control-planes.js'
import { describeMetricsServer, withoutCertlet } from '../metrics-server/change.js'
import { findMetricsServer, flagsOf } from '../metrics-server/find.js'
import { accepts, acceptsIssuers } from '../verifiers/control-planes.js'
import { metricsVerifier } from '../verifiers/in-cluster.js'

interface Narrowing {
  client: string
  now: readonly Certificate[]
  earlier: readonly Certificate[]
}

const WAY_OUT =
  "First put those nodes' earlier certificates back: certlet certs rollback --force NAME. Or add pki/kubelet-ca.crt to " +
  "the CA file that it goes back to, but never to the cluster's ca.crt: the kubelet CA could then sign an administrator's " +
  'login. With --force, logs, exec or metrics stop working for them.'

export async function refuseUnsafeRemoval(context: Context, planes: readonly ControlPlaneNode[]): Promise<void> {
  // An API server that is down has nothing to lose.
  const narrowings = planes.flatMap(({ spec, server, desired: wish, ready }): Narrowing[] => {
    if (!ready || !wish?.manifest.caFile) return []
    const client = `the API server of ${spec.name}, with ${quoted(wish.manifest.caFile)},`
    return [{ client, now: server.bundle, earlier: wish.trusted ?? [] }]
  })
  // Going back must work on a broken cluster too; the step that edits metrics-server reports what cannot be read.
  if (context.cluster.api) narrowings.push(...(await ofMetricsServer(context.cluster.api).catch(() => [])))
  if (narrowings.length === 0) return
  const chains = await inParallel(context.folder.nodes, CONCURRENCY, async (spec) => ({
    name: spec.name,
    chain: hasLogin(spec) ? await context.connections.use(spec, servedChain).catch(() => undefined) : undefined,
  }))
  const issuers = [context.cas.bundle[0], ...readChain(context.folder.dir)]
  for (const { client, now, earlier } of narrowings) {
    // A node that cannot be read is taken to have a certificate of this folder's.
    const lost = chains.filter(({ chain }) =>
      chain ? accepts(now, chain) && !accepts(earlier, chain) : !acceptsIssuers(earlier, issuers),
    )
    if (lost.length === 0) continue
    const cause = `${client} would reject the kubelets of ${listed(lost.map(({ name }) => name))}`
    throw new CertletError('client-would-reject', cause, WAY_OUT)
  }
}

async function servedChain(node: RemoteNode): Promise<readonly Certificate[]> {
  const facts = await node.inspect()
  const served = facts.kubelet.serverTlsBootstrap ? await lookIfListening(node, facts) : undefined
  return served?.chain ?? facts.installed.chain
}

async function ofMetricsServer({ client }: ClusterApi): Promise<Narrowing[]> {
  const server = await findMetricsServer(client)
  const now = server && !server.manager && (await metricsVerifier(client, server))
  if (!server || !now) return []
  const deployment = withoutCertlet(server.deployment)
  const name = `${describeMetricsServer(server)}, with its earlier flags,`
  return metricsVerifier(client, { ...server, deployment, ...flagsOf(deployment) }).then(
    (found) => (found ? [{ client: name, now: now.trusted, earlier: found.trusted }] : []),
    (error: unknown) => [
      { client: `${name} may not trust this CA (${printable(messageOf(error))}), and`, now: now.trusted, earlier: [] },
    ],
  )
}
