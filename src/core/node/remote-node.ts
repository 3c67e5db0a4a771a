import { randomUUID } from 'node:crypto'
import { hostname } from 'node:os'
import type { Duplex } from 'node:stream'
import { SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import type { Transport } from '../../lib/transport/transport.js'
import { generateKey, type KeyType, keyToPem } from '../../lib/x509/keys.js'
import { makeRequest } from '../../lib/x509/request.js'
import type { NodeSettings, NodeSpec } from '../folder/model.js'
import { keyTypeFor } from './cipher-suites.js'
import { type BasicFacts, type Facts, type History, readBasicFacts, readFacts, readHistory } from './facts.js'
import { withKeepalive } from './keepalive.js'
import { type Reply, readReply, ScriptCutShort, ScriptError } from './reply.js'
import { composeScript, type NodeScript, nodeTemplate, type Parameters } from './script.js'
import { splitSecrets } from './secret.js'

interface ConnectionOptions {
  connect(): Promise<Transport>
  /** The longest wait for one step. */
  timeoutMs: number
  /** For how long after a change this run keeps other runs off the node, at most. */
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
// Lets a script report its own timeout, which says more than the transport's would.
const GRACE_MS = 2 * SECOND

const INSPECT_BASICS: NodeScript = { entry: 'inspect_basics', uses: ['facts'] }
export const INSPECT: NodeScript = { entry: 'inspect', uses: ['inspect'] }
const INSPECT_HISTORY: NodeScript = { entry: 'inspect_history', uses: ['inspect'] }
const PREPARE: NodeScript = { entry: 'prepare', uses: ['prepare'] }
const DISCARD: NodeScript = { entry: 'discard', uses: ['store'] }
export const OFFER_SEALING_KEY: NodeScript = { entry: 'offer_sealing_key', uses: ['seal'] }

const curve = (name: string): string =>
  `-newkey ec -pkeyopt ec_paramgen_curve:${name} -pkeyopt ec_param_enc:named_curve`
/** For `openssl req`. */
export const KEY_OPTIONS: Record<KeyType, string> = {
  p256: curve('prime256v1'),
  p384: curve('secp384r1'),
  rsa2048: '-newkey rsa:2048',
  rsa3072: '-newkey rsa:3072',
  rsa4096: '-newkey rsa:4096',
}

/** An open connection to a node, which runs scripts on it. */
export class RemoteNode {
  /** Whether a reply has shown a node that has no openssl, and whose sudo records what it is sent. */
  #recordsInput = false
  #reconnecting: Promise<void> | undefined
  /** Runs first on each later connection, to restore what ended with the earlier one. */
  afterReconnect: NodeScript | undefined

  private constructor(
    /** These two are corrected for a host that no folder describes, once it has been read. */
    public spec: NodeSpec,
    public settings: NodeSettings,
    readonly options: ConnectionOptions,
    public transport: Transport,
  ) {}

  static async open(spec: NodeSpec, settings: NodeSettings, options: ConnectionOptions): Promise<RemoteNode> {
    return new RemoteNode(spec, settings, options, await options.connect())
  }

  /**
   * Runs a script, which may take so many `timeouts`. A parameter that is a `Secret` travels sealed.
   * If the connection drops or the script is killed, the script is sent once more.
   */
  run(script: NodeScript, parameters: Parameters = {}, timeouts = 1): Promise<Reply> {
    return this.#retrying((repeated) => {
      if (!repeated) return this.#sealAndSend(script, { ...parameters, repeated }, timeouts)
      return this.#sealAndSend(script, { ...this.#lockWait(timeouts), ...parameters, repeated }, 2 * timeouts)
    }, timeouts)
  }

  /** Opens a TCP connection from the node's side, if the transport can. */
  tunnel(host: string, port: number, timeoutMs: number): Promise<Duplex | undefined> {
    return this.#retrying(async () => this.transport.tunnel?.(host, port, timeoutMs))
  }

  /** A script goes on without its connection, and may hold the node's lock for all its time. */
  #lockWait(timeouts: number): Parameters {
    return { lock_timeout: Math.ceil((timeouts * this.options.timeoutMs) / SECOND) }
  }

  /** Scripts that were cut off together share one new connection. */
  async #replace(lost: Transport, timeouts: number): Promise<void> {
    const reconnect = async (): Promise<void> => {
      await lost.close()
      this.transport = await this.options.connect()
      if (this.afterReconnect)
        await this.#send(this.afterReconnect, this.#lockWait(timeouts), 2 * timeouts, randomUUID())
    }
    if (this.transport === lost) {
      this.#reconnecting ??= reconnect().finally(() => {
        this.#reconnecting = undefined
      })
    }
    await this.#reconnecting
  }

  /** The one place that reconnects. */
  async #retrying<T>(attempt: (repeated: boolean) => Promise<T>, timeouts = 1): Promise<T> {
    const { transport } = this
    let first: CertletError
    try {
      return await attempt(false)
    } catch (error) {
      if (!isCutOff(error)) throw error
      first = error
    }
    try {
      if (!(first instanceof ScriptCutShort)) await this.#replace(transport, timeouts)
      return await attempt(true)
    } catch (error) {
      if (error instanceof ScriptError) error.repeated = true
      if (error instanceof ScriptError || isCutOff(error)) throw error
      // The code stays that of the first failure, since it is still unknown what the first attempt did.
      const { message, hint } = asCertletError(error)
      throw new CertletError(first.code, `${first.message}; a second attempt failed: ${message}`, hint, {
        cause: error,
      })
    }
  }

  async #sealAndSend(script: NodeScript, parameters: Parameters, timeouts: number): Promise<Reply> {
    const mark = randomUUID()
    const { plain, secrets, what } = splitSecrets(parameters)
    if (what === undefined) return this.#send(script, plain, timeouts, mark)
    const hint = 'Reach the node over SSH.'
    this.requirePrivateInput(what, hint)
    const offer = await this.#send(OFFER_SEALING_KEY, {}, 1, randomUUID())
    // The offer also tells whether a node that cannot make a key records its input.
    this.requirePrivateInput(what, hint)
    const { sealParameters } = await import('./seal.js')
    const sent = offer.has('sealing-key') ? await sealParameters(offer, secrets, mark) : secrets
    return this.#send(script, { ...plain, ...sent }, timeouts, mark)
  }

  async #send(script: NodeScript, parameters: Parameters, timeouts: number, mark: string): Promise<Reply> {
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
    const running = this.transport.run(text, timeouts * (timeoutMs + GRACE_MS))
    const result = await (timeouts > 1 ? withKeepalive(this.transport, running, timeoutMs) : running)
    const reply = readReply(result, mark, script.errors)
    this.#recordsInput ||= reply.has('input-recorded')
    return reply
  }

  async basicFacts(): Promise<BasicFacts> {
    return readBasicFacts(await this.run(INSPECT_BASICS))
  }

  async inspect(): Promise<Facts> {
    const askedAt = Date.now()
    return readFacts(await this.run(INSPECT), askedAt)
  }

  async history(): Promise<History> {
    const askedAt = Date.now()
    return readHistory(await this.run(INSPECT_HISTORY), askedAt)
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
    // Asked first, so that a node that cannot get a key is left as it was.
    if (!this.transport.privateInput) this.requireKeyDelivery(await this.basicFacts())
    const askedAt = Date.now()
    const stamp = new Date(askedAt).toISOString().replace(/[-:]|\.\d+/g, '')
    const generation = `gen-${stamp}-${randomUUID().slice(0, 8)}`
    const parameters = { generation, key_options: KEY_OPTIONS[keyType], readme: nodeTemplate('README') }
    const reply = await this.run(PREPARE, parameters)
    const facts = readFacts(reply, askedAt)
    if (facts.hasOpenssl) return { facts, generation, request: reply.text('request') ?? '' }
    if (this.#recordsInput) await this.discard(generation)
    this.requireKeyDelivery(facts)
    const key = await generateKey(keyType)
    return { facts, generation, request: makeRequest(key), key: keyToPem(key) }
  }

  /** Takes back a `prepare`. If it fails, the next change prunes the unused key. */
  async discard(generation: string): Promise<void> {
    await this.run(DISCARD, { generation }).catch(() => {})
  }

  /** A node without openssl must be sent its key. */
  requireKeyDelivery({ hasOpenssl }: BasicFacts): void {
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

/** Whether a script's reply was lost, to a dropped connection or to the script's death. */
export function isCutOff(error: unknown): error is CertletError {
  return error instanceof ScriptCutShort || (error instanceof CertletError && error.code === 'connection-lost')
}
