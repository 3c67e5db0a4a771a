// A dry run only asks the service for a challenge, because the service records every signed request.
import type { OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import { isExpiring } from '../../../core/node/health.js'
import { restartPlan } from '../../../core/node/pair-change.js'
import { whyNoRestart } from '../../../core/node/restart-options.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import type { Agent } from './agent.js'
import { casOf } from './answers.js'
import { checkKubelet } from './check-in.js'

export function planCertificate(agent: Agent, facts: Facts, cas: OwnCas, steps: string[], why?: string): NodeResult {
  if (agent.options.restart) refuseUnrestartable(facts)
  const detail = whyNoRestart(facts, agent.options)
  const plan = [...steps, ...restartPlan(facts, detail === undefined), ...agent.caFiles(facts, cas, false).plan]
  return { name: agent.state.name, outcome: 'not-started', detail: detail ?? why, plan }
}

export async function planRenewal(agent: Agent, facts: Facts): Promise<NodeResult> {
  const { name, server, settings } = agent.state
  refuseUnmanageable(facts, settings)
  // Without a check, a retired CA cannot be told from a foreign one. So accept every CA that the node has.
  const held = facts.ca.bundle.map(({ fingerprint }) => fingerprint)
  const cas = casOf((await agent.service.getChallenge()).bundle, held)
  agent.refuseForeignCa(facts, cas)
  const [leaf] = facts.installed.chain
  const reason =
    (await checkKubelet(agent, facts)).complaint ??
    (leaf && isExpiring(leaf, new Date()) ? 'its certificate is in the last third of its life' : undefined) ??
    (leaf?.isSignedBy(cas.bundle[0]) ? undefined : 'its certificate is from another CA')
  if (reason || agent.options.force) return planCertificate(agent, facts, cas, [`renew at ${server}`], reason)
  const plan = [`ask ${server} whether a renewal is due`, ...agent.caFiles(facts, cas, false).plan]
  return { name, outcome: 'not-started', detail: 'this node sees no reason to renew', plan }
}
