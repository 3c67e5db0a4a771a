import { randomUUID } from 'node:crypto'
import { hostname } from 'node:os'
import { SECOND } from '../../lib/duration.js'
import { CertletError, codeOf } from '../../lib/errors.js'
import type { Transport } from '../../lib/transport/transport.js'
import { generateKey, type KeyType, keyToPem } from '../../lib/x509/keys.js'
import { makeRequest } from '../../lib/x509/request.js'
import type { NodeSettings, NodeSpec } from '../folder/model.js'
import { keyTypeFor } from './cipher-suites.js'
import { type BasicFacts, type Facts, type History, readBasicFacts, readFacts, readHistory } from './facts.js'
import { whileAnswering } from './keepalive.js'
import { type Reply, readReply } from './reply.js'
import { composeScript, nodeTemplate, type Parameters, type ScriptName } from './script.js'
import { splitSecrets } from './secret.js'

export interface ConnectionOptions {
  connect(): Promise<Transport>
  /** The longest wait for one step. */
  timeoutMs: number
  /** For how long after a change this run may want other runs kept off the node. */
  leaseMs: number
}

export interface Prepared {
  facts: Facts
  generation: string
  request: string
  /** Only for a node without openssl, which cannot make its own. */
  key?: string
}

const RUN = randomUUID()
const OPERATOR = `process ${process.pid} on ${hostname()}`
// A script that gives up by itself explains more than a timeout would.
const GRACE_MS = 2 * SECOND

const curve = (name: string): string =>
  `-newkey ec -pkeyopt ec_paramgen_curve:${name} -pkeyopt ec_param_enc:named_curve`
const KEY_OPTIONS: Record<KeyType, string> = {
  p256: curve('prime256v1'),
  p384: curve('secp384r1'),
  rsa2048: '-newkey rsa:2048',
  rsa3072: '-newkey rsa:3072',
  rsa4096: '-newkey rsa:4096',
}

/** A node at the end of an open line. */
export class RemoteNode {
  /** Whether a reply has shown a node that has no openssl, and whose sudo records what it is sent. */
  #recordsInput = false

  private constructor(
    readonly spec: NodeSpec,
    readonly settings: NodeSettings,
    readonly options: ConnectionOptions,
    public transport: Transport,
  ) {}

  static async open(spec: NodeSpec, settings: NodeSettings, line: ConnectionOptions): Promise<RemoteNode> {
    return new RemoteNode(spec, settings, line, await line.connect())
  }

  async reconnect(): Promise<void> {
    await this.transport.close()
    this.transport = await this.options.connect()
  }

  /** Runs a script once. `steps` is how many timeouts it may use. A parameter that is a `Secret` travels sealed. */
  async run(script: ScriptName, parameters: Parameters = {}, steps = 1): Promise<Reply> {
    const mark = randomUUID()
    const { plain, secrets, what } = splitSecrets(parameters)
    if (what === undefined) return this.#send(script, plain, steps, mark)
    const hint = 'Reach the node over SSH.'
    this.requirePrivateInput(what, hint)
    const offer = await this.run('offer_sealing_key')
    // The offer also tells whether a node that cannot make a key records its input.
    this.requirePrivateInput(what, hint)
    const { sealParameters } = await import('./seal.js')
    const sent = offer.has('sealing-key') ? await sealParameters(offer, secrets, mark) : secrets
    return this.#send(script, { ...plain, ...sent }, steps, mark)
  }

  async #send(script: ScriptName, parameters: Parameters, steps: number, mark: string): Promise<Reply> {
    const { timeoutMs, leaseMs } = this.options
    const text = composeScript(script, {
      mark,
      run: RUN,
      operator: OPERATOR,
      session_pid: this.transport.sessionPid ?? '',
      timeout: Math.ceil(timeoutMs / SECOND),
      lease_seconds: Math.ceil(leaseMs / SECOND),
      pki_dir: this.settings.pkiDir,
      api_pki_dir: this.settings.apiServerPkiDir,
      port_hex: this.settings.kubeletPort.toString(16).toUpperCase().padStart(4, '0'),
      ...parameters,
    })
    const running = this.transport.run(text, steps * (timeoutMs + GRACE_MS))
    const reply = readReply(await (steps > 1 ? whileAnswering(this.transport, running, timeoutMs) : running), mark)
    this.#recordsInput ||= reply.has('input-recorded')
    return reply
  }

  /** For work that does no harm if it is done twice, and so can follow a dropped connection with a new one. */
  async againIfDropped<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work()
    } catch (error) {
      if (!wasDropped(error)) throw error
      await this.reconnect()
      return work()
    }
  }

  runAgainIfDropped(script: ScriptName, parameters: Parameters = {}, steps = 1): Promise<Reply> {
    return this.againIfDropped(() => this.run(script, parameters, steps))
  }

  async basicFacts(): Promise<BasicFacts> {
    return readBasicFacts(await this.runAgainIfDropped('say_outline'))
  }

  async inspect(): Promise<Facts> {
    const askedAt = Date.now()
    return readFacts(await this.runAgainIfDropped('inspect'), askedAt)
  }

  history(steps = 1): Promise<History> {
    return onceIdle(steps, async () => {
      const askedAt = Date.now()
      return readHistory(await this.runAgainIfDropped('inspect_history'), askedAt)
    })
  }

  /** The key is of this type, unless the kubelet's cipher suites need another. */
  async prepare(keyType: KeyType): Promise<Prepared> {
    const prepared = await this.#prepare(keyType)
    const usable = keyTypeFor(prepared.facts.kubelet.requiredKey, keyType)
    if (usable === keyType) return prepared
    await this.discard(prepared.generation)
    return this.#prepare(usable)
  }

  async #prepare(keyType: KeyType): Promise<Prepared> {
    // Asked first, so that a node which cannot be served is left as it was.
    if (!this.transport.privateInput) this.requireWayToKey(await this.basicFacts())
    const askedAt = Date.now()
    const stamp = new Date(askedAt).toISOString().replace(/[-:]|\.\d+/g, '')
    const generation = `gen-${stamp}-${randomUUID().slice(0, 8)}`
    const parameters = { generation, key_options: KEY_OPTIONS[keyType], readme: nodeTemplate('README') }
    const reply = await this.runAgainIfDropped('prepare', parameters)
    const facts = readFacts(reply, askedAt)
    if (facts.hasOpenssl) return { facts, generation, request: reply.text('request') ?? '' }
    if (this.#recordsInput) await this.discard(generation)
    this.requireWayToKey(facts)
    const key = await generateKey(keyType)
    return { facts, generation, request: makeRequest(key), key: keyToPem(key) }
  }

  /** Takes back a `prepare`. If it fails, the next change prunes the unused key. */
  async discard(generation: string): Promise<void> {
    await this.run('discard', { generation }).catch(() => {})
  }

  /** A node without openssl must be sent its key. */
  requireWayToKey({ hasOpenssl }: BasicFacts): void {
    if (!hasOpenssl) this.requirePrivateInput("the node's key, which it cannot make", 'Install openssl on the node.')
  }

  /** What the node's sudo records is known once its facts have been read. */
  requirePrivateInput(secret: string, hint: string): void {
    if (this.#recordsInput) {
      const cause = `the node has no openssl to open a sealed secret, and its sudo would record ${secret}`
      throw new CertletError('input-recorded', cause, 'Install openssl on the node, or log in with --user root.')
    }
    if (this.transport.privateInput) return
    throw new CertletError('no-private-input', `this way of reaching the node would expose ${secret}`, hint)
  }
}

/** Waits for a change that is under way on the node, for at most `steps` timeouts. */
export async function onceIdle<T>(steps: number, read: () => Promise<T>): Promise<T> {
  try {
    return await read()
  } catch (error) {
    if (steps > 1 && codeOf(error) === 'busy') return onceIdle(steps - 1, read)
    throw error
  }
}

export function wasDropped(error: unknown): boolean {
  return error instanceof CertletError && error.code === 'connection-lost'
}
