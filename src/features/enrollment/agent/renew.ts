import type { OwnCas } from '../../../core/node/ca-files.js'
import { keyTypeFor } from '../../../core/node/cipher-suites.js'
import { settingsDrift } from '../../../core/node/drift.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import { isExpiring } from '../../../core/node/health.js'
import { type NodeResult, summarise } from '../../../core/rollout/result.js'
import { HOUR } from '../../../lib/duration.js'
import { codeOf } from '../../../lib/errors.js'
import { day, shorten } from '../../../lib/text.js'
import { Agent, type AgentOptions, withAgentLock } from './agent.js'
import { casOf } from './answers.js'
import { type CheckInResult, checkIn } from './check-in.js'
import { checkKubelet, nextSetback, renewalPause } from './kubelet-health.js'
import { installGrant, planCertificate, requestCertificate } from './obtain.js'
import { type AgentState, proxyToRemember, routeToService } from './state.js'

/** Values from the flags, which replace those in the agent's state. */
export interface Overrides {
  server: string | undefined
  trust: AgentState['trust'] | undefined
  settings: Partial<AgentState['settings']>
}

export async function renew(given: Overrides, options: AgentOptions): Promise<NodeResult> {
  // Check before the lock creates the state folder.
  options.file.readEnrolled()
  return withAgentLock(options, async () => {
    const state = options.file.readEnrolled()
    const { server = state.server, trust = state.trust } = given
    const settings = { ...state.settings, ...given.settings }
    const route = routeToService({ ...state, server }, options.file)
    // A node that enrolled without a proxy must not adopt one that happens to be set in an operator's shell.
    const proxy = state.proxy && (proxyToRemember(route) ?? state.proxy)
    return Agent.run({ ...state, server, trust, settings, proxy }, route, options, async (agent, facts) =>
      options.dryRun ? planRenewal(agent, facts) : renewIfDue(agent, await checkIn(agent, facts), options.force),
    )
  })
}

/** Brings the trust and the CA files up to date, and renews if there is a reason to. */
export async function renewIfDue(agent: Agent, checked: CheckInResult, force: boolean): Promise<NodeResult> {
  const { facts, health, pair, answer } = checked
  const { name } = agent.state
  const cas = casOf(answer.bundle, answer.formerCas)
  const remembered = agent.options.file.read()?.settings
  // This comes first, so that a service on an older checkout cannot bring back a dropped CA.
  agent.refuseForeignCa(facts, cas)
  agent.trustBundle(cas)
  refuseUnmanageable(facts, agent.node.settings)
  const changed = await agent.syncCaFiles(facts, cas, answer.controlPlane)
  if (changed) await agent.report(pair.key, changed, health)

  const [leaf] = facts.installed.chain
  const unchanged: NodeResult = { name, outcome: changed ? 'changed' : 'skipped', certificate: leaf && summarise(leaf) }
  const reason = answer.due === undefined ? (health.complaint ?? driftOf(checked, cas)) : shorten(answer.due)
  if (reason === undefined && !force) {
    agent.remember({ setback: undefined, ...(health.note ? {} : { awaitingRestart: undefined }) })
    const renewAfter = new Date(answer.renewAfter)
    const schedule = Number.isNaN(renewAfter.getTime())
      ? 'its certificate is up to date'
      : `it renews from ${day(renewAfter)}`
    const detail = changed ? 'the CA bundle was brought up to date' : (health.note ?? schedule)
    return { ...unchanged, detail, error: health.problem }
  }
  const paused = force ? undefined : renewalPause(agent.state, health, pair.leaf, new Date())
  if (paused) return { ...unchanged, detail: reason, error: paused }

  const { keyType } = await agent.service.getChallenge()
  const request = () => requestCertificate(agent, keyType, (fields) => agent.renew(pair.key, fields))
  const granted = await request().catch((error: unknown) => {
    // The response was lost, and the retry found that key already certified. Start again with a new key.
    if (codeOf(error) === 'key-reused') return request()
    throw error
  })
  const { result, stillDue } = await installGrant(agent, granted, { checked })
  // Go back to the earlier settings: a mistyped one would make every later renewal fail too.
  if (result.outcome === 'undone' && remembered) agent.remember({ settings: remembered })
  if (stillDue !== undefined)
    agent.warnings.push(`the new certificate is already due for renewal: ${shorten(stillDue)}`)
  const failure = result.certificate ? stillDue : result.error?.message
  agent.remember({ setback: nextSetback(agent.state, failure, health, new Date()) })
  return { ...result, detail: result.detail ?? reason }
}

function driftOf({ facts, pair, answer }: CheckInResult, { bundle: [issuer] }: OwnCas): string | undefined {
  // A certificate that is due by the timer's next run can wait for that run.
  if (!answer.profile || Date.parse(answer.renewAfter) < Date.now() + HOUR) return undefined
  const keyType = keyTypeFor(facts.kubelet.requiredKey, answer.profile.keyType)
  const drift = settingsDrift(pair.leaf, { issuer, keyType, lifetimeMs: answer.profile.lifetimeMs })
  return drift && `its certificate ${drift}`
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
