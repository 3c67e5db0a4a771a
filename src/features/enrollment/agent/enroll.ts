import type { KeyObject } from 'node:crypto'
import { hostname } from 'node:os'
import { toSettings } from '../../../core/folder/config/schema.js'
import type { OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError, CertletError, codeOf, InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isKubeletSelfSigned } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import { parseName } from '../../../lib/x509/names.js'
import type { Prover } from '../attestors/attestor.js'
import { grant } from '../protocol.js'
import { Agent, type AgentOptions, withAgentLock } from './agent.js'
import { casOf } from './answers.js'
import { checkIn, NotEnrolledError, storedPairs } from './check-in.js'
import { ServiceError } from './client.js'
import { prepareClient } from './client-credentials.js'
import { joinCluster } from './join.js'
import { type Installation, installGrant, planCertificate, requestCertificate } from './obtain.js'
import { type Overrides, planRenewal, renewIfDue } from './renew.js'
import { type AgentState, PendingKeys, proxyToRemember, routeToService, type StateFile } from './state.js'
import { RenewalTimer } from './timer.js'

interface EnrollOptions extends Overrides {
  name: string | undefined
  /** Undefined if no credential is given. */
  openProver(): Promise<Prover | undefined>
  /** If set, the agent also gets the kubelet's client credentials, and writes the kubeconfig here. */
  kubeconfigPath: string | undefined
  /** False if something else runs `agent renew`. */
  timer: boolean
}

interface Enrollment extends Installation {
  prover: Prover
  pending: PendingKeys
}

export async function enroll(given: EnrollOptions, options: AgentOptions): Promise<NodeResult> {
  // Check the flags before reading a token, and before the lock creates the state folder.
  serviceOf(given, options.file)
  const proverOpened = given.openProver()
  const prover = await proverOpened.catch((error: unknown) => {
    // An enrolled node needs no credential, and its token may have been deleted.
    if (codeOf(error) !== 'unreadable-file' || !options.file.read()) throw error
    return undefined
  })
  if (!prover && !options.file.read()) throw noCredential()
  return withAgentLock(options, async () => {
    const before = options.file.read()
    const { server, trust } = serviceOf(given, options.file)
    const name = given.name ?? prover?.name ?? before?.name ?? parseName(hostname(), 'the host name')
    const { pkiDir, apiServerPkiDir, kubeletPort, restartCommand } = before?.settings ?? toSettings(undefined)
    const settings = { pkiDir, apiServerPkiDir, kubeletPort, restartCommand, ...given.settings }
    const known = before?.name === name
    const route = routeToService({ server, proxy: before?.proxy }, options.file)
    const state = { ...(known && before), server, name, settings, trust, proxy: proxyToRemember(route) }
    return Agent.run(state, route, options, (agent, facts) => enrollNode(agent, facts, given, proverOpened))
  })
}

/** A failure of `prover` to read the credential matters only if the node turns out to need one. */
async function enrollNode(agent: Agent, facts: Facts, given: EnrollOptions, prover: Promise<Prover | undefined>) {
  const { kubeconfigPath } = given
  const { options } = agent
  const { name, settings } = agent.state
  refuseUnmanageable(facts, settings)
  const known = options.file.read()?.name === name
  const timer = given.timer ? await RenewalTimer.inspect(options) : undefined
  const paths = kubeconfigPath ? { name, kubeconfigPath, pkiDir: settings.pkiDir } : undefined
  const pending = new PendingKeys(options.file.dir, name)
  const client = paths && (await prepareClient(paths, pending.earlier?.client))

  async function ensureCertificate(): Promise<NodeResult> {
    if (options.dryRun && known && !client && storedPairs(settings.pkiDir, name).length > 0)
      return planRenewal(agent, facts)
    const checked = known && !options.dryRun ? await checkIn(agent, facts).catch(ignoreNotEnrolled) : undefined
    if (checked && !client) {
      pending.forget()
      await timer?.install()
      const renewed = await renewIfDue(agent, checked, false)
      const startedTimer = renewed.outcome === 'skipped' && timer?.plan.length
      return startedTimer ? { ...renewed, outcome: 'changed', detail: 'its timer was started' } : renewed
    }
    const opened = await prover
    if (!opened) throw noCredential(client ? '--client-cert needs one' : `the service does not know ${name} by its key`)
    return enrollWithCredential(agent, facts, { prover: opened, client, checked, timer, pending })
  }

  const result = await ensureCertificate()
  result.plan?.push(...(timer?.plan ?? []))
  return paths && !facts.listener ? joinCluster(agent, paths, result) : result
}

/** Uses the node's credential to get a certificate, and installs it. */
async function enrollWithCredential(agent: Agent, facts: Facts, enrollment: Enrollment): Promise<NodeResult> {
  const { prover, client, checked, timer, pending } = enrollment
  const { name, server } = agent.state
  const { file, dryRun, replaceCa } = agent.options
  agent.step('contacting the service')
  const { keyType, bundle } = await agent.service.getChallenge()
  const cas = casOf(bundle, checked?.answer.formerCas)
  agent.refuseForeignCa(facts, cas)
  if (!replaceCa && !checked) refuseOtherIssuer(facts, cas)
  if (dryRun) {
    const steps = [`enroll at ${server} by ${prover.attestor}`, ...(client ? ['install client credentials'] : [])]
    return planCertificate(agent, facts, cas, steps)
  }

  const before = file.read()
  agent.state = { ...agent.state, setback: undefined }
  const ask = (fields: object, key: KeyObject) => sendEnrollment(agent, enrollment, fields, key)
  const granted = await requestCertificate(agent, keyType, ask, pending.earlier?.serving)
  const { result } = await installGrant(agent, granted, enrollment).catch((error: unknown): { result: NodeResult } => {
    file.write(before)
    return { result: { name, outcome: 'failed', error: asCertletError(error) } }
  })
  if (result.outcome === 'undone') file.write(before)
  pending.forget()
  if (!file.read()) await timer?.remove()
  if (!result.error || result.certificate || prover.attestor !== 'token') return result
  const { code, message, hint } = result.error
  return { ...result, error: new CertletError(code, message, `${hint} The token is spent: enroll with a new one.`) }
}

function sendEnrollment(agent: Agent, { prover, client, pending }: Enrollment, fields: object, key: KeyObject) {
  const payload = { attestor: prover.attestor, name: agent.state.name, clientRequest: client?.request, ...fields }
  pending.save({ serving: key, client: client?.key })
  let sent = 0
  const prove: Prover['prove'] = async (statement) => {
    const evidence = await prover.prove(statement)
    sent++
    return evidence
  }
  return agent.service.send('enroll', payload, prove, grant).catch((error: unknown) => {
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

/** From the flags, or else from the state of an enrolled node. */
function serviceOf(given: Overrides, file: StateFile): Pick<AgentState, 'server' | 'trust'> {
  const { server = file.read()?.server, trust = file.read()?.trust } = given
  if (!server) throw new InputError('usage', 'no enrollment service is given', 'Give its URL with --server.')
  if (trust) return { server, trust }
  throw new InputError('usage', 'no CA is given for the service', 'Give --ca-file, --ca-pin or --tls-ca-file.')
}

function noCredential(need?: string): InputError {
  const cause = `no credential is given${need ? `, and ${need}` : ''}`
  return new InputError('usage', cause, 'Give --token-file, or --attestor host-key or aws.')
}

function ignoreNotEnrolled(error: unknown): undefined {
  if (!(error instanceof NotEnrolledError)) throw error
}
