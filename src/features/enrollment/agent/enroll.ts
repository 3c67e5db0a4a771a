import { hostname } from 'node:os'
import { toSettings } from '../../../core/folder/config/schema.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import { parseName } from '../../../lib/x509/names.js'
import type { Prover } from '../attestors/attestor.js'
import { Agent, type AgentOptions, alone } from './agent.js'
import { apply } from './apply.js'
import { type CheckedIn, checkIn, NotEnrolled } from './check-in.js'
import { prepareClient } from './client-credentials.js'
import { becomeNode } from './join-node.js'
import { heldPairs } from './keys.js'
import { PendingKeys } from './pending-keys.js'
import { planRenewal } from './plan.js'
import { type Given, keepFresh } from './renew.js'
import { rememberedOf, routeToService } from './route.js'
import type { AgentState, StateFile } from './state.js'
import { RenewalTimer } from './timer.js'

export interface Application extends Given {
  name: string | undefined
  /** Undefined if no credential is given. */
  openProver(): Promise<Prover | undefined>
  /** Given, the kubelet's client credentials are asked for too, and go here. */
  kubeconfigPath: string | undefined
  /** False if something else runs `agent renew`. */
  timer: boolean
}

export async function enroll(application: Application, options: AgentOptions): Promise<NodeResult> {
  const { kubeconfigPath } = application
  // Before a token is read, and before the lock, which would make the folder.
  serviceOf(application, options.file)
  const opening = application.openProver()
  const prover = await opening.catch((error: unknown) => {
    // An enrolled node needs no credential, and its token may have been deleted.
    if (codeOf(error) !== 'unreadable-file' || !options.file.read()) throw error
    return undefined
  })
  if (!prover && !options.file.read()) throw noCredential()
  return alone(options, async () => {
    const before = options.file.read()
    const { server, trust } = serviceOf(application, options.file)
    const name = application.name ?? prover?.name ?? before?.name ?? parseName(hostname(), 'the host name')
    const settings = { ...defaultSettings(), ...before?.settings, ...application.settings }
    const known = before?.name === name
    const route = routeToService({ server, proxy: before?.proxy }, options.file)
    const state = { ...(known && before), server, name, settings, trust, proxy: rememberedOf(route) }
    const agent = await Agent.open(state, route, options)
    return agent.attempt(async () => {
      const facts = await agent.node.inspect()
      refuseUnmanageable(facts, settings)
      const timer = application.timer ? await RenewalTimer.inspect(options) : undefined
      const place = kubeconfigPath ? { name, kubeconfigPath, pkiDir: settings.pkiDir } : undefined
      const pending = new PendingKeys(options.file.dir, name)
      const client = place && (await prepareClient(place, pending.earlier?.client))
      const certify = async (): Promise<NodeResult> => {
        if (options.readOnly && known && !client && heldPairs(settings.pkiDir, name).length > 0) {
          return planRenewal(agent, facts)
        }
        const checked = known && !options.readOnly ? await checkInIfEnrolled(agent, facts) : undefined
        if (checked && !client) {
          pending.forget()
          await timer?.install()
          const kept = await keepFresh(agent, checked, false)
          const isNews = kept.outcome === 'skipped' && timer?.plan.length
          return isNews ? { ...kept, outcome: 'changed', detail: 'its timer was started' } : kept
        }
        const credential = await opening
        if (!credential)
          throw noCredential(client ? '--client-cert needs one' : `the service does not know ${name} by its key`)
        return apply(agent, { facts, prover: credential, client, checked, timer, pending })
      }
      const result = await certify()
      result.plan?.push(...(timer?.plan ?? []))
      return agent.unlessDown(place && !facts.listener ? await becomeNode(agent, place, result) : result, facts)
    })
  })
}

/** The flags' word, or else what an enrolled node remembers. */
function serviceOf(given: Given, file: StateFile): Pick<AgentState, 'server' | 'trust'> {
  const { server = file.read()?.server, trust = file.read()?.trust } = given
  if (!server) throw new InputError('usage', 'no service is named', 'Give its URL with --server.')
  if (trust) return { server, trust }
  throw new InputError('usage', 'nothing vouches for the service', 'Give --ca-file, --ca-pin or --tls-ca-file.')
}

function noCredential(need?: string): InputError {
  const cause = `no credential is given${need ? `, and ${need}` : ''}`
  return new InputError('usage', cause, 'Give --token-file, or --attestor host-key or aws.')
}

function defaultSettings(): AgentState['settings'] {
  const { pkiDir, apiServerPkiDir, kubeletPort, restartCommand } = toSettings(undefined)
  return { pkiDir, apiServerPkiDir, kubeletPort, restartCommand }
}

/** Spends no credential. */
async function checkInIfEnrolled(agent: Agent, facts: Facts): Promise<CheckedIn | undefined> {
  return checkIn(agent, facts).catch((error: unknown) => {
    if (error instanceof NotEnrolled) return undefined
    throw error
  })
}
