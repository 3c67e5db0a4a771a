import type { KeyObject } from 'node:crypto'
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { acquire } from '../../../core/folder/lock/lock-file.js'
import { removeIfPresent, writeFailure } from '../../../core/folder/storage/durable.js'
import { readStateFile, writeStateFile } from '../../../core/folder/storage/state-file.js'
import { CertletError, codeOf, InputError } from '../../../lib/errors.js'
import { proxyText, variableIn } from '../../../lib/net/proxy.js'
import { type Route, routeFromEnvironment } from '../../../lib/net/route.js'
import { keyToPem, parsePrivateKey } from '../../../lib/x509/keys.js'

const VERSION = 1
const PENDING_VERSION = 1
export const DEFAULT_STATE_DIR = '/etc/certlet'

const schema = z.object({
  server: z.url({ protocol: /^https$/ }),
  name: z.string(),
  settings: z.object({
    pkiDir: z.string(),
    apiServerPkiDir: z.string(),
    kubeletPort: z.int(),
    restartCommand: z.string(),
  }),
  /** What verifies the service: kubelet CAs in PEM, digests of their keys, and CAs in PEM for its --tls-cert. */
  trust: z.object({ cas: z.string(), pins: z.array(z.string()), tlsCas: z.string() }),
  /** The fingerprints of the CAs that the service has removed from this node. */
  droppedCas: z.optional(z.array(z.string())),
  /** The proxy for the service, with its password. The timer does not have the environment of the enrollment. */
  proxy: z.optional(z.string().check(z.refine((text) => URL.canParse(text)))),
  /** The serial of a certificate that was installed without a restart on purpose. */
  awaitingRestart: z.optional(z.string()),
  /** The renewals in a row that did not help. If the last `mended` a complaint, it counts only once that returns. */
  setback: z.optional(
    z.object({ count: z.int(), at: z.iso.datetime(), why: z.string(), mended: z.optional(z.boolean()) }),
  ),
})
export type AgentState = z.infer<typeof schema>

/** What the agent remembers between runs. It names a command that root runs, and may hold a proxy's password. */
export class StateFile {
  readonly path: string

  constructor(readonly dir: string) {
    this.path = join(dir, 'agent.json')
  }

  read(): AgentState | undefined {
    return readStateFile(this.path, VERSION, schema, 'Delete it, and run certlet agent enroll with a new credential.')
  }

  readEnrolled(): AgentState {
    const state = this.read()
    if (state) return state
    const hint = 'Run certlet agent enroll first, or give its --state-dir.'
    throw new InputError('not-enrolled', `this node has not enrolled: there is no ${this.path}`, hint)
  }

  /** Undefined removes the file. */
  write(state: AgentState | undefined): void {
    if (state && isDeepStrictEqual(JSON.parse(JSON.stringify(state)), this.read())) return
    writeStateFile(this.path, VERSION, state, 0o600)
  }

  /** Keeps other agents out. It also proves that the folder is writable, before a credential is spent. */
  async lock(waitMs: number): Promise<() => void> {
    try {
      mkdirSync(this.dir, { recursive: true, mode: 0o700 })
      return await acquire(this.dir, waitMs)
    } catch (cause) {
      if (codeOf(cause) !== 'folder-locked') throw writeFailure(this.dir, cause)
      throw new CertletError('busy', 'another agent is running on this node', 'Let it finish.', { cause })
    }
  }
}

/** Uses the remembered proxy unless HTTPS_PROXY is set. */
export function routeToService({ server, proxy }: Pick<AgentState, 'server' | 'proxy'>, file: StateFile): Route {
  const url = new URL(server)
  if (!proxy || variableIn(process.env, 'HTTPS_PROXY')) return routeFromEnvironment(url)
  const route = routeFromEnvironment(url, { ...process.env, HTTPS_PROXY: proxy })
  if (route === 'direct') return route
  return {
    proxy: route.proxy,
    source: file.path,
    bypassHint: "run certlet agent enroll with NO_PROXY='*'",
    passwordHint: 'Run certlet agent renew once with the right credentials in HTTPS_PROXY.',
  }
}

export function proxyToRemember(route: Route): AgentState['proxy'] {
  return route === 'direct' ? undefined : proxyText(route.proxy)
}

/** A path on this node. As in the node scripts, a sandbox node's whole file system is under one folder. */
export const nodeFile = (...parts: string[]): string => join(process.env.CERTLET_SANDBOX_ROOT ?? '/', ...parts)

const pendingSchema = z.object({ name: z.string(), serving: z.string(), client: z.optional(z.string()) })

interface EnrollmentKeys {
  serving: KeyObject
  client: KeyObject | undefined
}

/** The keys of an enrollment that got no response. The credential may be spent on them, and work for no others. */
export class PendingKeys {
  /** The keys that an earlier run left. */
  readonly earlier: EnrollmentKeys | undefined
  private readonly path: string

  constructor(
    stateDir: string,
    private readonly name: string,
  ) {
    this.path = join(stateDir, 'enrolling.json')
    const remedy = 'Delete it, and enroll with a new credential.'
    const found = readStateFile(this.path, PENDING_VERSION, pendingSchema, remedy)
    if (found?.name !== name) return
    const client = found.client === undefined ? undefined : parsePrivateKey(found.client)
    this.earlier = { serving: parsePrivateKey(found.serving), client }
  }

  save({ serving, client = this.earlier?.client }: EnrollmentKeys): void {
    const fields = { name: this.name, serving: keyToPem(serving), client: client && keyToPem(client) }
    writeStateFile(this.path, PENDING_VERSION, fields, 0o600)
  }

  forget(): void {
    removeIfPresent(this.path)
  }
}
