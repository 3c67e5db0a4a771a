import type { OwnCas } from '../../../core/node/ca-files.js'
import { keyTypeFor } from '../../../core/node/cipher-suites.js'
import { settingsDrift } from '../../../core/node/drift.js'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import { type NodeResult, summarise } from '../../../core/rollout/result.js'
import { HOUR } from '../../../lib/duration.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import { day, shorten } from '../../../lib/text.js'
import { grant } from '../protocol.js'
import { Agent, type AgentOptions, alone, holding } from './agent.js'
import { casOf } from './answers.js'
import { type CheckedIn, checkIn } from './check-in.js'
import { signingWith } from './keys.js'
import { restingAfter, setbackAfter } from './kubelet-health.js'
import { type Order, obtain } from './obtain.js'
import { planRenewal } from './plan.js'
import { rememberedOf, routeToService } from './route.js'
import type { AgentState } from './state.js'
import type { Trust } from './trust.js'

/** What the flags say, in place of what is remembered. */
export interface Given {
  server: string | undefined
  trust: Trust | undefined
  settings: Partial<AgentState['settings']>
}

export async function renew(given: Given, options: AgentOptions): Promise<NodeResult> {
  const remembered = (): AgentState => {
    const state = options.file.read()
    if (state) return state
    const hint = 'Run certlet agent enroll first, or give its --state-dir.'
    throw new InputError('not-enrolled', `this node has not enrolled: there is no ${options.file.path}`, hint)
  }
  // Before the lock, which would make the folder.
  remembered()
  return alone(options, async () => {
    const state = remembered()
    const { server = state.server, trust = state.trust } = given
    const settings = { ...state.settings, ...given.settings }
    const route = routeToService({ ...state, server }, options.file)
    // A proxy that happens to be in an operator's shell must not become the way of a node that needs none.
    const proxy = state.proxy && (rememberedOf(route) ?? state.proxy)
    const agent = await Agent.open({ ...state, server, trust, settings, proxy }, route, options)
    return agent.attempt(async () => {
      const facts = await agent.node.inspect()
      if (options.readOnly) return planRenewal(agent, facts)
      return agent.unlessDown(await keepFresh(agent, await checkIn(agent, facts), options.force), facts)
    })
  })
}

/** Brings the trust and the CA files up to date, and renews if there is a reason to. */
export async function keepFresh(agent: Agent, checked: CheckedIn, always: boolean): Promise<NodeResult> {
  const { facts, standing, pair, answer } = checked
  const { name } = agent.state
  const cas = casOf(answer.bundle, answer.formerCas)
  const remembered = agent.options.file.read()?.settings
  // First, so that a service on an older checkout cannot set the trust back either.
  agent.refuseForeignCa(facts, cas)
  agent.follow(cas)
  refuseUnmanageable(facts, agent.node.settings)
  const changed = await agent.syncCaFiles(facts, cas, answer.controlPlane)
  if (changed) await agent.report(pair.key, holding(facts, cas.bundle), standing)

  const [leaf] = facts.installed.chain
  const kept: NodeResult = { name, outcome: changed ? 'changed' : 'skipped', certificate: leaf && summarise(leaf) }
  const reason = answer.due === undefined ? (standing.complaint ?? driftOf(checked, cas)) : shorten(answer.due)
  if (reason === undefined && !always) {
    agent.remember({ setback: undefined, ...(standing.note ? {} : { awaitingRestart: undefined }) })
    const renewAfter = new Date(answer.renewAfter)
    const fine = Number.isNaN(renewAfter.getTime()) ? 'it is fine' : `it renews from ${day(renewAfter)}`
    const detail = changed ? 'the CA bundle was brought up to date' : (standing.note ?? fine)
    return { ...kept, detail, error: standing.problem }
  }
  const resting = always ? undefined : restingAfter(agent.state, standing, pair.leaf, new Date())
  if (resting) return { ...kept, detail: reason, error: resting }

  const order: Order = {
    keyType: (await agent.service.getChallenge()).keyType,
    formerCas: answer.formerCas,
    presentKey: pair.key,
    ask: (request, claims) => agent.service.ask('renew', { name, request, claims }, signingWith(pair.key), grant),
  }
  const { result, stillDue } = await obtain(agent, order).catch((error: unknown) => {
    // The answer was lost, and the service had issued for that key by the time it was asked again.
    if (codeOf(error) === 'key-reused') return obtain(agent, order)
    throw error
  })
  // A mistyped setting would undo every later renewal too.
  if (result.outcome === 'undone' && remembered) agent.remember({ settings: remembered })
  if (stillDue !== undefined) agent.warnings.push(`the new certificate is due too: ${shorten(stillDue)}`)
  const failure = result.certificate ? stillDue : result.error?.message
  agent.remember({ setback: setbackAfter(agent.state, failure, standing, new Date()) })
  return { ...result, detail: result.detail ?? reason }
}

function driftOf({ facts, pair, answer }: CheckedIn, { bundle: [issuer] }: OwnCas): string | undefined {
  // One that is due by the timer's next run needs no earlier restart.
  if (!answer.profile || Date.parse(answer.renewAfter) < Date.now() + HOUR) return undefined
  const keyType = keyTypeFor(facts.kubelet.requiredKey, answer.profile.keyType)
  const drift = settingsDrift(pair.leaf, { issuer, keyType, lifetimeMs: answer.profile.lifetimeMs })
  return drift && `its certificate ${drift}`
}
