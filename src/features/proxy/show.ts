import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { hasLogin, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { CREDENTIALS_VARIABLE } from '../../core/proxy/credentials.js'
import { COVERAGE_UNKNOWN, unrecordedCoverage } from '../../core/rollout/coverage.js'
import { inParallel } from '../../core/rollout/limits.js'
import type { Logins } from '../../core/rollout/login-circuit-breaker.js'
import type { Coverage } from '../../core/rollout/result.js'
import { type Selection, selectNodes } from '../../core/rollout/select.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { type ProxyConfig, readProxyConfig } from './config.js'
import { planProxies, readCredentials } from './desired.js'
import { enrolledNodeError } from './enrolled.js'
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
  config: ProxyConfig | undefined
  /** The part of NO_PROXY that all nodes have. */
  noProxy: string[]
  /** Why the credentials could not be read. They are then not compared. */
  notCompared: string | undefined
  warnings: string[]
  nodes: NodeProxyStatus[]
}

const NO_PRIVATE_INPUT = 'the credentials were not compared: this transport would expose them'

/** Without a selection, no node is reached. */
export async function showProxy(context: Context, selection: Selection | undefined): Promise<ProxyStatus & Coverage> {
  const none = !selection || (context.folder.nodes.length === 0 && selection.names.length === 0)
  const status = await readProxyStatus(context, none ? [] : selectNodes(context.folder, selection), context.kube)
  return { ...status, ...(selection && status.config ? unrecordedCoverage(context, selection) : COVERAGE_UNKNOWN) }
}

/** Compares the nodes' running units with the folder's settings. It changes nothing, and does not contact the proxy. */
export async function readProxyStatus(
  context: Context,
  specs: readonly NodeSpec[],
  kube: KubeOptions | undefined,
  logins: Logins = async (login) => login(),
): Promise<ProxyStatus> {
  const { progress } = context
  const config = readProxyConfig(context.folder)
  const found =
    config && specs.some(hasLogin) ? await readCredentials(context, { kube }).catch(asCertletError) : undefined
  const [credentials, notCompared] = found instanceof CertletError ? [undefined, found.message] : [found, undefined]
  const proxies = await planProxies(context, config, credentials, { remember: false })

  const examine = async (node: RemoteNode): Promise<Omit<NodeProxyStatus, 'name'>> => {
    const exposed = credentials !== undefined && !node.transport.privateInput
    const facts = await inspectProxy(node)
    const desired = proxies.of(node.spec, facts.network)
    const unknown = config?.credentials && (exposed || notCompared) ? 'unknown' : undefined
    const drift = await findDrift(node, facts, desired, unknown)
    const detail = exposed ? NO_PRIVATE_INPUT : undefined
    return { status: drift.length > 0 ? 'drift' : 'ok', units: facts.units, drift, detail }
  }
  progress.begin(specs.length)
  const nodes = await inParallel(specs, CONCURRENCY, async (spec): Promise<NodeProxyStatus> => {
    const unread = { name: spec.name, units: [], drift: [] }
    try {
      if (hasLogin(spec)) return { name: spec.name, ...(await logins(() => context.connections.use(spec, examine))) }
      return { ...unread, status: 'skipped', detail: whyNoLogin(spec), error: enrolledNodeError(context.folder, spec) }
    } catch (thrown) {
      const error = asCertletError(thrown)
      return { ...unread, status: 'unreachable', detail: error.message, error }
    } finally {
      progress.finish(spec.name)
    }
  })
  const overridden = config?.credentials && process.env[CREDENTIALS_VARIABLE]
  const warnings = [
    ...proxies.warnings,
    ...(overridden ? [`${CREDENTIALS_VARIABLE} overrides the recorded credentials`] : []),
  ]
  return { config, noProxy: proxies.sharedNoProxy, notCompared, warnings, nodes }
}
