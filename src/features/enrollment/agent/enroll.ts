import { hostname } from 'node:os'
import { toSettings } from '../../../core/folder/config/schema.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import { parseName } from '../../../lib/x509/names.js'
import type { Prover } from '../attestors/attestor.js'
import { Agent, type AgentOptions, withAgentLock } from './agent.js'
import { type CheckInResult, checkIn, NotEnrolledError } from './check-in.js'
import { prepareClient } from './client-credentials.js'
import { planRenewal } from './dry-run.js'
import { enrollWithCredential } from './first-certificate.js'
import { joinCluster } from './join.js'
import { storedPairs } from './keys.js'
import { PendingKeys } from './pending-keys.js'
import { type Overrides, renewIfDue } from './renew.js'
import { type AgentState, proxyToRemember, routeToService, type StateFile } from './state.js'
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

interface NodeEnrollment extends EnrollOptions {
  /** Whether the agent's state has this node's name already. */
  known: boolean
  /** A failure to read the credential matters only if the node turns out to need one. */
  proverOpened: Promise<Prover | undefined>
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
    const settings = { ...defaultSettings(), ...before?.settings, ...given.settings }
    const known = before?.name === name
    const route = routeToService({ server, proxy: before?.proxy }, options.file)
    const state = { ...(known && before), server, name, settings, trust, proxy: proxyToRemember(route) }
    return Agent.run(state, route, options, (agent, facts) =>
      enrollNode(agent, facts, { ...given, known, proverOpened }),
    )
  })
}

async function enrollNode(agent: Agent, facts: Facts, given: NodeEnrollment): Promise<NodeResult> {
  const { kubeconfigPath, known } = given
  const { options } = agent
  const { name, settings } = agent.state
  refuseUnmanageable(facts, settings)
  const timer = given.timer ? await RenewalTimer.inspect(options) : undefined
  const paths = kubeconfigPath ? { name, kubeconfigPath, pkiDir: settings.pkiDir } : undefined
  const pending = new PendingKeys(options.file.dir, name)
  const client = paths && (await prepareClient(paths, pending.earlier?.client))

  async function ensureCertificate(): Promise<NodeResult> {
    if (options.dryRun && known && !client && storedPairs(settings.pkiDir, name).length > 0)
      return planRenewal(agent, facts)
    const checked = known && !options.dryRun ? await checkInIfEnrolled(agent, facts) : undefined
    if (checked && !client) {
      pending.forget()
      await timer?.install()
      const renewed = await renewIfDue(agent, checked, false)
      const startedTimer = renewed.outcome === 'skipped' && timer?.plan.length
      return startedTimer ? { ...renewed, outcome: 'changed', detail: 'its timer was started' } : renewed
    }
    const prover = await given.proverOpened
    if (!prover) throw noCredential(client ? '--client-cert needs one' : `the service does not know ${name} by its key`)
    return enrollWithCredential(agent, { facts, prover, client, checked, timer, pending })
  }

  const result = await ensureCertificate()
  result.plan?.push(...(timer?.plan ?? []))
  return paths && !facts.listener ? joinCluster(agent, paths, result) : result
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

function defaultSettings(): AgentState['settings'] {
  const { pkiDir, apiServerPkiDir, kubeletPort, restartCommand } = toSettings(undefined)
  return { pkiDir, apiServerPkiDir, kubeletPort, restartCommand }
}

async function checkInIfEnrolled(agent: Agent, facts: Facts): Promise<CheckInResult | undefined> {
  return checkIn(agent, facts).catch((error: unknown) => {
    if (error instanceof NotEnrolledError) return undefined
    throw error
  })
}
