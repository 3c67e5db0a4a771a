import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import { plural } from '../../lib/text.js'
import { readProxyStatus } from '../proxy/index.js'
import type { Audit } from './audit.js'

const CHECK = 'proxy'

/** Logs in to every node if a proxy is set, and otherwise only to those that were given one. */
export async function checkProxyDrift(audit: Audit, context: Context, kube: KubeOptions): Promise<void> {
  const { settings, nodes, state } = context.folder
  const specs = settings.proxy ? nodes : nodes.filter(({ name }) => state.get(name).hasProxy)
  if (specs.length === 0) return
  const survey = await readProxyStatus(context, specs, kube, loginCircuitBreaker())
  if (survey.notCompared)
    audit.note(CHECK, 'unchecked', `the proxy's credentials were not compared: ${survey.notCompared}`)
  for (const { name, status, drift, detail } of survey.nodes) {
    const reasons = drift.map(({ unit, reason }) => `${unit}: ${reason}`).join('; ')
    if (status === 'drift') audit.report(settings.proxy ? 'proxy-drift' : 'proxy-leftover', name, reasons)
    if (detail) audit.note(CHECK, 'unchecked', 'the proxy settings of nodes could not be checked', name, detail)
  }
  const matching = survey.nodes.filter(({ status }) => status === 'ok').length
  if (settings.proxy && matching > 0)
    audit.note(CHECK, 'ok', `the proxy settings are as wanted on ${plural(matching, 'node')}`)
}
