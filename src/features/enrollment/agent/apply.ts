import type { Facts } from '../../../core/node/facts.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { Prover } from '../attestors/attestor.js'
import { type Grant, grant } from '../protocol.js'
import type { Agent } from './agent.js'
import { badAnswer, casOf } from './answers.js'
import type { CheckedIn } from './check-in.js'
import { ServiceError } from './client.js'
import type { PendingClient } from './client-credentials.js'
import { type Order, obtain } from './obtain.js'
import { refuseOtherIssuer } from './other-issuer.js'
import type { PendingKeys } from './pending-keys.js'
import { planCertificate } from './plan.js'
import type { RenewalTimer } from './timer.js'

interface Applicant {
  facts: Facts
  prover: Prover
  client: PendingClient | undefined
  /** Of an enrolled node that lacks only its client credentials. */
  checked: CheckedIn | undefined
  timer: RenewalTimer | undefined
  pending: PendingKeys
}

/** Spends the credential on a certificate, and installs that. */
export async function apply(agent: Agent, applicant: Applicant): Promise<NodeResult> {
  const { facts, prover, client, checked, timer, pending } = applicant
  const { name, server } = agent.state
  const { file, readOnly } = agent.options
  agent.step('greeting the service')
  const { keyType, bundle } = await agent.service.getChallenge()
  const formerCas = checked?.answer.formerCas ?? []
  agent.refuseForeignCa(facts, casOf(bundle, formerCas))
  if (!agent.options.replaceCa && !checked) refuseOtherIssuer(facts, casOf(bundle))
  if (readOnly) {
    const steps = [`enroll at ${server} by ${prover.attestor}`, ...(client ? ['install client credentials'] : [])]
    return planCertificate(agent, facts, casOf(bundle), steps)
  }

  const before = file.read()
  agent.state = { ...agent.state, setback: undefined }
  const complete = async (granted: Grant): Promise<void> => {
    if (client && !granted.client) throw badAnswer('it holds no client certificate')
    if (granted.client) await client?.install(granted.client)
  }
  let spent = false
  let timerFailure: CertletError | undefined
  const result = await obtain(agent, {
    keyType,
    formerCas,
    presentKey: checked?.pair.key,
    complete,
    // Before the switch, which goes on if this process dies. Without the timer the certificate is still worth having.
    async begin() {
      await timer?.install().catch((error: unknown) => {
        timerFailure = asCertletError(error)
      })
    },
    earlierKey: pending.earlier?.serving,
    async ask(...args) {
      const granted = await askToEnroll(agent, applicant, ...args)
      spent = true
      return granted
    },
  }).then(
    (obtained) => obtained.result,
    (error: unknown): NodeResult => {
      file.write(before)
      return { name, outcome: 'failed', error: asCertletError(error) }
    },
  )
  if (result.outcome === 'undone') file.write(before)
  if (spent) pending.forget()
  if (spent && !file.read()) await timer?.remove()
  if (!result.error && timerFailure) return { ...result, error: timerFailure }
  if (!result.error || result.certificate || !spent || prover.attestor !== 'token') return result
  const { code, message, hint } = result.error
  return { ...result, error: new CertletError(code, message, `${hint} The token is spent: enroll with a new one.`) }
}

async function askToEnroll(
  { service, state }: Agent,
  { prover, client, pending }: Applicant,
  ...[request, claims, key]: Parameters<Order['ask']>
): Promise<Grant> {
  const fields = { attestor: prover.attestor, name: state.name, clientRequest: client?.request, request, claims }
  pending.save({ serving: key, client: client?.key })
  let sent = 0
  const prove: Prover['prove'] = async (statement) => {
    const evidence = await prover.prove(statement)
    sent++
    return evidence
  }
  return service.ask('enroll', fields, prove, grant).catch((error: unknown) => {
    const wasRefused = error instanceof ServiceError && error.status >= 400 && error.status < 500
    // Any other request may have been granted, and its answer lost.
    if (!pending.earlier && sent === Number(wasRefused)) pending.forget()
    throw error
  })
}
