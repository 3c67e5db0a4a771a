import { codeOf } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { hasStatus } from '../../kube/failures.js'
import { noAnswerWithin } from '../../net/failures.js'
import { closeOnAbort, connectionLost, lastLines, refuseOtherMachine } from '../failures.js'
import { IDENTIFY, readIdentities } from '../identity.js'
import type { PodOptions, RunResult, Transport } from '../transport.js'
import { removeAbandoned } from './clean-up.js'
import { PodConnection } from './connection.js'
import { asRefusal, podUnreachable, withSshHint } from './failures.js'
import { sandboxImages } from './image.js'
import { isKubeletAlive, readUsableNode } from './node-health.js'
import { collectionPath, newConnectionId, nodePod } from './objects.js'
import { requireRights } from './rights.js'

// The variable is the loop's process ID.
const GREETING = `echo "$CERTLET_SESSION $(command -v openssl)"\n${IDENTIFY}`

/** After an API server's restart, a kubelet can take a minute to watch for pods again. */
const START_TIMEOUTS = 3

type Prepared = PodOptions & { imageFor(node: unknown): Promise<string> }

/** Reaches nodes through the Kubernetes API alone, with one privileged pod for each connection. */
export class NodePods {
  readonly #connections = new Set<PodConnection>()
  #prepared: Promise<Prepared> | undefined
  #admitted = false

  constructor(
    private readonly options: (() => Promise<PodOptions>) | undefined,
    private readonly timeoutMs: number,
  ) {}

  async connect(name: string, pin: string | undefined, signal: AbortSignal): Promise<Transport> {
    try {
      const { client, namespace, imageFor } = await this.#prepareOnce(name)
      const node = await readUsableNode(client, name)
      const image = await imageFor(node)
      await this.#requireAdmission({ client, namespace }, node, image)
      if (signal.aborted) throw connectionLost()
      const connection = new PodConnection(client, namespace, name)
      this.#connections.add(connection)
      closeOnAbort(signal, () => void this.#close(connection))
      await connection.start(node, image)
      const greeting = await this.#awaitGreeting(client, connection, name)
      return this.#asTransport(connection, greeting, name, pin)
    } catch (error) {
      throw withSshHint(error)
    }
  }

  /** Resolves once the objects of all connections have been removed. */
  async close(): Promise<void> {
    await Promise.all([...this.#connections].map((connection) => this.#close(connection)))
  }

  async #close(connection: PodConnection): Promise<void> {
    await connection.close()
    this.#connections.delete(connection)
  }

  /** A failure is not kept: the API server may be back for the next attempt. */
  #prepareOnce(name: string): Promise<Prepared> {
    this.#prepared ??= this.#prepare(name).catch((error: unknown) => {
      this.#prepared = undefined
      throw error
    })
    return this.#prepared
  }

  async #prepare(name: string): Promise<Prepared> {
    if (!this.options) throw podUnreachable(name, 'this command has no kubeconfig', 'Use --via ssh.')
    const options = await this.options()
    const { client, namespace, image } = options
    await requireRights(client, namespace)
    await removeAbandoned(client, namespace)
    return { ...options, imageFor: image ? async () => image : await sandboxImages(client) }
  }

  /** A dry run of the first pod finds a refusal before any object is created. */
  async #requireAdmission({ client, namespace }: PodOptions, node: unknown, image: string): Promise<void> {
    if (this.#admitted) return
    const pod = nodePod(newConnectionId(namespace), node, image)
    await client.create(`${collectionPath(namespace, 'pods')}?dryRun=All`, pod).catch((error: unknown) => {
      // The default account may be missing, and the real pod does not use it.
      const lacksAccount = hasStatus(error, 403) && /error looking up service account/.test(String(error))
      if (!lacksAccount) throw asRefusal(error, namespace)
    })
    this.#admitted = true
  }

  async #awaitGreeting(client: KubeClient, connection: PodConnection, name: string): Promise<RunResult> {
    for (let waits = 1; ; waits++) {
      try {
        return await connection.channel.run(GREETING, this.timeoutMs)
      } catch (error) {
        if (codeOf(error) !== 'timeout') throw error
        if (waits === START_TIMEOUTS || (await isKubeletAlive(client, name)) === false)
          throw podUnreachable(name, `its pod gave ${noAnswerWithin(waits * this.timeoutMs)}`)
      }
    }
  }

  #asTransport(connection: PodConnection, { stdout, stderr }: RunResult, name: string, pin?: string): Transport {
    const [, session, openssl, rest = ''] = /^(\d{1,9}) (.*)\n([\s\S]*)/.exec(stdout) ?? []
    const identities = readIdentities(rest)
    if (!identities) throw podUnreachable(name, `its shell failed: ${lastLines(stderr)}`, 'Use --via ssh.')
    // A host key is pinned if there is one, so that SSH accepts the node once its cluster has expired.
    const { machine, hostKeys } = identities
    const identity = [machine, ...hostKeys].find((each) => each === pin) ?? hostKeys[0] ?? machine
    refuseOtherMachine(name, identity, pin)
    connection.established = true
    return {
      host: '',
      address: undefined,
      direct: false,
      identity,
      // Scripts and replies pass through etcd, so a secret must be sealed, which takes openssl.
      privateInput: Boolean(openssl),
      sessionPid: Number(session),
      run: (script, timeoutMs) => connection.channel.run(script, timeoutMs),
      close: () => this.#close(connection),
    }
  }
}
