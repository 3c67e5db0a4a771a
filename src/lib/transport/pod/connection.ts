import { SECOND } from '../../duration.js'
import type { CertletError } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { Informer, TIMING } from '../../kube/informer.js'
import { textAt } from '../../kube/json.js'
import type { Secret } from '../../kube/object.js'
import { memoize } from '../../memoize.js'
import { connectionLost } from '../failures.js'
import { Channel } from './channel.js'
import { removeConnection, thisHolder } from './clean-up.js'
import { asRefusal, podFailure, podUnreachable } from './failures.js'
import {
  type ConnectionId,
  channelObjects,
  collectionPath,
  newConnectionId,
  nodePod,
  outputName,
  serviceAccount,
} from './objects.js'

// A reply waits for the watch, so that must be back soon after the API server is.
const WATCH_TIMING = { ...TIMING, longestPauseMs: SECOND }

/** One pod on one node, from the creation of its objects to their removal. */
export class PodConnection {
  readonly channel: Channel
  /** Set once the pod has answered. If it ends after that, a new pod may well work. */
  established = false
  readonly #id: ConnectionId
  readonly #informers: Informer<unknown>[] = []
  #creating: Promise<void> | undefined

  constructor(
    private readonly client: KubeClient,
    namespace: string,
    private readonly nodeName: string,
  ) {
    this.#id = newConnectionId(namespace)
    this.channel = new Channel(client, this.#id)
  }

  /** Resolves once the objects exist. The pod starts later. */
  start(node: unknown, image: string): Promise<void> {
    this.#creating = this.#createObjects(node, image).then(() => this.#watchObjects())
    return this.#creating
  }

  readonly close = memoize(async (): Promise<void> => {
    this.channel.end(connectionLost())
    // An object that is still being created would be left behind.
    await this.#creating?.catch(() => {})
    for (const informer of this.#informers) informer.close()
    await removeConnection(this.client, this.#id)
  })

  async #createObjects(node: unknown, image: string): Promise<void> {
    const id = this.#id
    const create = (resource: string, object: object) =>
      this.client.create(collectionPath(id.namespace, resource), object)
    const uid = textAt(await create('serviceaccounts', serviceAccount(id, thisHolder())), 'metadata', 'uid') ?? ''
    const { input, output, role, binding } = channelObjects(id, uid)
    // The pod takes far longer to start than the rest to be created.
    const results = await Promise.allSettled([
      create('pods', nodePod(id, node, image, uid)).catch((error) => Promise.reject(asRefusal(error, id.namespace))),
      create('secrets', input).then(() => create('secrets', output)),
      create('roles', role).then(() => create('rolebindings', binding)),
    ])
    for (const result of results) if (result.status === 'rejected') throw result.reason
  }

  #watchObjects(): void {
    this.#watch('secrets', outputName(this.#id), (secret) => this.channel.receive(secret as Secret))
    this.#watch('pods', this.#id.name, (pod) => {
      const failure = podFailure(this.nodeName, pod)
      if (failure) this.#fail(failure)
    })
  }

  #watch(resource: string, name: string, onChange: (object: unknown) => void): void {
    const path = `${collectionPath(this.#id.namespace, resource)}?fieldSelector=metadata.name%3D${name}`
    const deleted = () => podUnreachable(this.nodeName, 'something deleted the pod', 'Run the command again.')
    const handlers = {
      keep: (object: unknown) => object,
      onChange: (_key: string, object: unknown) => (object === undefined ? this.#fail(deleted()) : onChange(object)),
      onError: () => this.channel.noteApiFailure(),
    }
    this.#informers.push(new Informer(this.client, path, handlers, WATCH_TIMING))
  }

  #fail(failure: CertletError): void {
    this.channel.end(this.established ? connectionLost() : failure)
  }
}
