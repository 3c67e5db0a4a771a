import type { OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isKubeletSelfSigned } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../trust/index.js'
import type { Prover } from '../attestors/attestor.js'
import { type Grant, grant } from '../protocol.js'
import type { Agent } from './agent.js'
import { badAnswer, casOf } from './answers.js'
import type { CheckInResult } from './check-in.js'
import { ServiceError } from './client.js'
import type { PendingClient } from './client-credentials.js'
import { planCertificate } from './dry-run.js'
import { type CertificateOrder, obtainCertificate } from './obtain.js'
import type { PendingKeys } from './pending-keys.js'
import type { RenewalTimer } from './timer.js'

interface Enrollment {
  facts: Facts
  prover: Prover
  client: PendingClient | undefined
  /** Set if the node is already enrolled, and lacks only its client credentials. */
  checked: CheckInResult | undefined
  timer: RenewalTimer | undefined
  pending: PendingKeys
}

/** Uses the node's credential to get a certificate, and installs it. */
export async function enrollWithCredential(agent: Agent, enrollment: Enrollment): Promise<NodeResult> {
  const { facts, prover, client, checked, timer, pending } = enrollment
  const { name, server } = agent.state
  const { file, dryRun } = agent.options
  agent.step('contacting the service')
  const { keyType, bundle } = await agent.service.getChallenge()
  const formerCas = checked?.answer.formerCas ?? []
  agent.refuseForeignCa(facts, casOf(bundle, formerCas))
  if (!agent.options.replaceCa && !checked) refuseOtherIssuer(facts, casOf(bundle))
  if (dryRun) {
    const steps = [`enroll at ${server} by ${prover.attestor}`, ...(client ? ['install client credentials'] : [])]
    return planCertificate(agent, facts, casOf(bundle), steps)
  }

  const before = file.read()
  agent.state = { ...agent.state, setback: undefined }
  let spent = false
  let timerFailure: CertletError | undefined
  const result = await obtainCertificate(agent, {
    keyType,
    formerCas,
    presentKey: checked?.pair.key,
    // The timer comes first, as the switch continues even if this process dies. A timer's failure does not stop it.
    async beforeInstall() {
      await timer?.install().catch((error: unknown) => {
        timerFailure = asCertletError(error)
      })
    },
    async afterInstall(granted) {
      if (client && !granted.client) throw badAnswer('it holds no client certificate')
      if (granted.client) await client?.install(granted.client)
    },
    earlierKey: pending.earlier?.serving,
    async request(...args) {
      const granted = await requestEnrollment(agent, enrollment, ...args)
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

async function requestEnrollment(
  { service, state }: Agent,
  { prover, client, pending }: Enrollment,
  ...[request, claims, key]: Parameters<CertificateOrder['request']>
): Promise<Grant> {
  const fields = { attestor: prover.attestor, name: state.name, clientRequest: client?.request, request, claims }
  pending.save({ serving: key, client: client?.key })
  let sent = 0
  const prove: Prover['prove'] = async (statement) => {
    const evidence = await prover.prove(statement)
    sent++
    return evidence
  }
  return service.send('enroll', fields, prove, grant).catch((error: unknown) => {
    const wasRefused = error instanceof ServiceError && error.status >= 400 && error.status < 500
    // Keep the keys unless every request was refused: any other may have been granted, and its response lost.
    if (!pending.earlier && sent === Number(wasRefused)) pending.forget()
    throw error
  })
}

/** Clients may verify this kubelet against the CA that signed it, and the agent cannot see them. */
function refuseOtherIssuer({ installed: { chain }, ca }: Facts, cas: OwnCas): void {
  const [leaf] = chain
  if (!leaf || leaf.notAfter < new Date() || isKubeletSelfSigned(leaf)) return
  if (isSignedByAny(chain, [...cas.bundle, ...ca.bundle])) return
  throw new CertletError(
    'clients-unknown',
    `this kubelet's certificate is from ${quoted(leaf.issuer)}, and clients may trust only that CA`,
    "Once they trust the service's CA as well (certlet trust apply), or if none verifies, pass --replace-ca.",
  )
}
