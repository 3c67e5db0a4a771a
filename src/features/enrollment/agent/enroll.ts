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
import type { AgentState, StateFile } from './state.js'
import { proxyToRemember, routeToService } from './state.js'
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

export async function enroll(given: EnrollOptions, options: AgentOptions): Promise<NodeResult> {
  const { kubeconfigPath } = given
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
    const agent = await Agent.open(state, route, options)
    return agent.attempt(async () => {
      const facts = await agent.node.inspect()
      refuseUnmanageable(facts, settings)
      const timer = given.timer ? await RenewalTimer.inspect(options) : undefined
      const paths = kubeconfigPath ? { name, kubeconfigPath, pkiDir: settings.pkiDir } : undefined
      const pending = new PendingKeys(options.file.dir, name)
      const client = paths && (await prepareClient(paths, pending.earlier?.client))
      const certify = async (): Promise<NodeResult> => {
        if (options.dryRun && known && !client && storedPairs(settings.pkiDir, name).length > 0) {
          return planRenewal(agent, facts)
        }
        const checked = known && !options.dryRun ? await checkInIfEnrolled(agent, facts) : undefined
        if (checked && !client) {
          pending.forget()
          await timer?.install()
          const kept = await renewIfDue(agent, checked, false)
          const startedTimer = kept.outcome === 'skipped' && timer?.plan.length
          return startedTimer ? { ...kept, outcome: 'changed', detail: 'its timer was started' } : kept
        }
        const credential = await proverOpened
        if (!credential)
          throw noCredential(client ? '--client-cert needs one' : `the service does not know ${name} by its key`)
        return enrollWithCredential(agent, { facts, prover: credential, client, checked, timer, pending })
      }
      const result = await certify()
      result.plan?.push(...(timer?.plan ?? []))
      return agent.failIfKubeletDown(paths && !facts.listener ? await joinCluster(agent, paths, result) : result, facts)
    })
  })
}

/** From the flags, or else from the state of an enrolled node. */
function serviceOf(given: Overrides, file: StateFile): Pick<AgentState, 'server' | 'trust'> {
  const { server = file.read()?.server, trust = file.read()?.trust } = given
  if (!server) throw new InputError('usage', 'no enrollment service is given', 'Give its URL with --server.')
  if (trust) return { server, trust }
  throw new InputError(
    'usage',
    'there is no CA to verify the service with',
    'Give --ca-file, --ca-pin or --tls-ca-file.',
  )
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
