import { hasLogin, whyNoLogin } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import { asCertletError, CertletError } from '../../errors.js'
import { inspectProxy, type UnitProxy } from '../../node/proxy/facts.js'
import { proxyDrift } from '../../node/proxy/wish.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { inParallel } from '../../rollout/limits.js'
import { type Coverage, lackingNodes, NOT_ASKED } from '../coverage.js'
import type { KubeOptions } from '../kubernetes.js'
import type { Logins } from '../promising.js'
import { LANES, type Run } from '../run.js'
import { type Selection, selectNodes } from '../select.js'
import { CREDENTIALS_VARIABLE } from './credentials.js'
import { unseenProxy } from './enrolled.js'
import { credentialsOfRun } from './run-credentials.js'
import { type WantedProxy, wantedProxy } from './wanted.js'
import { planWishes } from './wishes.js'

export interface NodeProxy {
  name: string
  status: 'ok' | 'drift' | 'unreachable' | 'skipped'
  units: UnitProxy[]
  drift: { unit: string; reason: string }[]
  detail?: string | undefined
  error?: CertletError | undefined
}

export interface ProxySurvey {
  wanted: WantedProxy | undefined
  /** The part of NO_PROXY that all nodes have. */
  noProxy: string[]
  /** Why the credentials were not compared with the nodes', where they could not be had. */
  notCompared: string | undefined
  warnings: string[]
  nodes: NodeProxy[]
}

const NO_PRIVATE_INPUT = 'the credentials were not compared: this way of reaching it would expose them'

/** Without a selection, no node is reached. */
export async function showProxy(run: Run, selection: Selection | undefined): Promise<ProxySurvey & Coverage> {
  const none = !selection || (run.folder.nodes.length === 0 && selection.names.length === 0)
  const survey = await surveyProxy(run, none ? [] : selectNodes(run.folder, selection), run.options.kube)
  return { ...survey, ...(selection && survey.wanted ? lackingNodes(run, selection) : NOT_ASKED) }
}

/** Compares what nodes run with to what the folder wants. It changes nothing, and never asks the proxy. */
export async function surveyProxy(
  run: Run,
  specs: readonly NodeSpec[],
  kube: KubeOptions | undefined,
  logins: Logins = async (login) => login(),
): Promise<ProxySurvey> {
  const { progress } = run.options
  const wanted = wantedProxy(run.folder)
  const found = wanted && specs.some(hasLogin) ? await credentialsOfRun(run, { kube }).catch(asCertletError) : undefined
  const [credentials, notCompared] = found instanceof CertletError ? [undefined, found.message] : [found, undefined]
  const wishes = await planWishes(run, wanted, credentials, false)

  const examine = async (node: RemoteNode): Promise<Omit<NodeProxy, 'name'>> => {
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
  const nodes = await inParallel(specs, LANES, async (spec): Promise<NodeProxy> => {
    const unseen = { name: spec.name, units: [], drift: [] }
    try {
      if (!hasLogin(spec))
        return { ...unseen, status: 'skipped', detail: whyNoLogin(spec), error: unseenProxy(run.folder, spec) }
      return { name: spec.name, ...(await logins(() => run.visit(spec, examine))) }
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
