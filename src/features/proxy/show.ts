import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { hasLogin, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { CREDENTIALS_VARIABLE } from '../../core/proxy/credentials.js'
import { COVERAGE_UNKNOWN, lackingNodes } from '../../core/rollout/coverage.js'
import { inParallel } from '../../core/rollout/limits.js'
import type { Logins } from '../../core/rollout/login-circuit-breaker.js'
import type { Coverage } from '../../core/rollout/result.js'
import { type Selection, selectNodes } from '../../core/rollout/select.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { type ProxyConfig, readProxyConfig } from './config.js'
import { planWishes } from './desired.js'
import { unseenProxy } from './enrolled.js'
import { proxyDrift } from './node/diff.js'
import { inspectProxy, type UnitProxy } from './node/facts.js'
import { credentialsOfRun } from './run-credentials.js'

export interface NodeProxyStatus {
  name: string
  status: 'ok' | 'drift' | 'unreachable' | 'skipped'
  units: UnitProxy[]
  drift: { unit: string; reason: string }[]
  detail?: string | undefined
  error?: CertletError | undefined
}

export interface ProxyStatus {
  wanted: ProxyConfig | undefined
  /** The part of NO_PROXY that all nodes have. */
  noProxy: string[]
  /** Why the credentials were not compared with the nodes', where they could not be had. */
  notCompared: string | undefined
  warnings: string[]
  nodes: NodeProxyStatus[]
}

const NO_PRIVATE_INPUT = 'the credentials were not compared: this way of reaching it would expose them'

/** Without a selection, no node is reached. */
export async function showProxy(context: Context, selection: Selection | undefined): Promise<ProxyStatus & Coverage> {
  const none = !selection || (context.folder.nodes.length === 0 && selection.names.length === 0)
  const survey = await readProxyStatus(context, none ? [] : selectNodes(context.folder, selection), context.kube)
  return { ...survey, ...(selection && survey.wanted ? lackingNodes(context, selection) : COVERAGE_UNKNOWN) }
}

/** Compares what nodes run with to what the folder wants. It changes nothing, and never asks the proxy. */
export async function readProxyStatus(
  context: Context,
  specs: readonly NodeSpec[],
  kube: KubeOptions | undefined,
  logins: Logins = async (login) => login(),
): Promise<ProxyStatus> {
  const { progress } = context
  const wanted = readProxyConfig(context.folder)
  const found =
    wanted && specs.some(hasLogin) ? await credentialsOfRun(context, { kube }).catch(asCertletError) : undefined
  const [credentials, notCompared] = found instanceof CertletError ? [undefined, found.message] : [found, undefined]
  const wishes = await planWishes(context, wanted, credentials, false)

  const examine = async (node: RemoteNode): Promise<Omit<NodeProxyStatus, 'name'>> => {
    const exposed = credentials !== undefined && !node.transport.privateInput
    const facts = await inspectProxy(node)
    const wish = wishes.of(node.spec, facts.own)
    const drift = await proxyDrift(
      node,
      facts,
      wish,
      wanted?.source && (exposed || notCompared) ? 'unknown' : undefined,
    )
    const detail = exposed ? NO_PRIVATE_INPUT : undefined
    return { status: drift.length > 0 ? 'drift' : 'ok', units: facts.units, drift, detail }
  }
  progress.begin(specs.length)
  const nodes = await inParallel(specs, CONCURRENCY, async (spec): Promise<NodeProxyStatus> => {
    const unseen = { name: spec.name, units: [], drift: [] }
    try {
      if (!hasLogin(spec))
        return { ...unseen, status: 'skipped', detail: whyNoLogin(spec), error: unseenProxy(context.folder, spec) }
      return { name: spec.name, ...(await logins(() => context.connections.use(spec, examine))) }
    } catch (thrown) {
      const error = asCertletError(thrown)
      return { ...unseen, status: 'unreachable', detail: error.message, error }
    } finally {
      progress.finish(spec.name)
    }
  })
  const overridden = wanted?.source && process.env[CREDENTIALS_VARIABLE]
  const warnings = [
    ...wishes.warnings,
    ...(overridden ? [`${CREDENTIALS_VARIABLE} gives the credentials instead`] : []),
  ]
  return { wanted, noProxy: wishes.shared, notCompared, warnings, nodes }
}
