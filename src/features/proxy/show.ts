import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { hasLogin, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { COVERAGE_UNKNOWN, unrecordedCoverage } from '../../core/rollout/coverage.js'
import { mapNodes } from '../../core/rollout/each-node.js'
import type { Logins } from '../../core/rollout/login-circuit-breaker.js'
import type { Coverage } from '../../core/rollout/result.js'
import { type Selection, selectNodes } from '../../core/rollout/select.js'
import { asCertletError, type CertletError, messageOf } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { enrolledNodeError, type FleetProxy, planFleetProxy, readCredentials } from './desired.js'
import { type Drift, findDrift } from './node/diff.js'
import { inspectProxy, type UnitFacts } from './node/facts.js'

export interface NodeProxyStatus {
  name: string
  status: 'ok' | 'drift' | 'unreachable' | 'skipped'
  units: UnitFacts[]
  drift: Drift[]
  detail?: string | undefined
  error?: CertletError | undefined
}

export interface ProxyStatus {
  fleet: FleetProxy | undefined
  /** Why the credentials could not be read. They are then not compared. */
  notCompared: string | undefined
  nodes: NodeProxyStatus[]
}

/** Without a selection, no node is reached. */
export async function showProxy(context: Context, selection: Selection | undefined): Promise<ProxyStatus & Coverage> {
  const none = !selection || (context.folder.nodes.length === 0 && selection.names.length === 0)
  const status = await readProxyStatus(context, none ? [] : selectNodes(context.folder, selection), context.kube)
  return { ...status, ...(selection && status.fleet ? unrecordedCoverage(context, selection) : COVERAGE_UNKNOWN) }
}

/** Compares the nodes' running units with the folder's settings. It changes nothing, and does not contact the proxy. */
export async function readProxyStatus(
  context: Context,
  specs: readonly NodeSpec[],
  kube: KubeOptions | undefined,
  logins: Logins = async (login) => login(),
): Promise<ProxyStatus> {
  let credentials: Credentials | undefined
  let notCompared: string | undefined
  try {
    if (specs.some(hasLogin)) credentials = await readCredentials(context, { kube })
  } catch (error) {
    notCompared = messageOf(error)
  }
  const fleet = await planFleetProxy(context, credentials, { remember: false })

  const examine = async (node: RemoteNode): Promise<NodeProxyStatus> => {
    const exposed = credentials !== undefined && !node.transport.privateInput
    const facts = await inspectProxy(node)
    const unknown = exposed || notCompared ? 'unknown' : undefined
    const drift = await findDrift(node, facts, fleet?.of(node.spec, facts), unknown)
    const detail = exposed ? 'the credentials were not compared: this transport would expose them' : undefined
    return { name: node.spec.name, status: drift.length > 0 ? 'drift' : 'ok', units: facts.units, drift, detail }
  }
  const nodes = await mapNodes(context.progress, specs, async (spec): Promise<NodeProxyStatus> => {
    const unread = { name: spec.name, units: [], drift: [] }
    try {
      if (hasLogin(spec)) return await logins(() => context.connections.use(spec, examine))
      return { ...unread, status: 'skipped', detail: whyNoLogin(spec), error: enrolledNodeError(context.folder, spec) }
    } catch (thrown) {
      const error = asCertletError(thrown)
      return { ...unread, status: 'unreachable', detail: error.message, error }
    }
  })
  return { fleet, notCompared, nodes }
}
