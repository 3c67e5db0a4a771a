import type { Transport } from '../../lib/transport/transport.js'

/** Keeps pods that are not in use, since a start takes seconds and many commands come back to a node. */
export class IdlePods {
  /** By node, the longest idle first. */
  readonly #idle = new Map<string, Transport>()

  constructor(private readonly limit: number) {}

  /** The node's idle pod, or else a new one. Closing the result makes the pod idle, unless a script has failed in it. */
  async lend(node: string, pin: string | undefined, start: () => Promise<Transport>): Promise<Transport> {
    const pod = this.#take(node, pin) ?? (await start())
    let isSound = true
    let closing: Promise<void> | undefined
    return {
      ...pod,
      run: (script, timeoutMs) =>
        pod.run(script, timeoutMs).catch((error: unknown) => {
          isSound = false
          throw error
        }),
      close: () => {
        closing ??= isSound && !this.#idle.has(node) ? this.#keep(node, pod) : pod.close()
        return closing
      },
    }
  }

  /** With another pin it is left to a new pod to accept or refuse the machine. */
  #take(node: string, pin: string | undefined): Transport | undefined {
    const pod = this.#idle.get(node)
    if (!pod || (pin !== undefined && pin !== pod.identity)) return undefined
    this.#idle.delete(node)
    return pod
  }

  async #keep(node: string, pod: Transport): Promise<void> {
    this.#idle.set(node, pod)
    const [oldest] = this.#idle
    if (!oldest || this.#idle.size <= this.limit) return
    this.#idle.delete(oldest[0])
    await oldest[1].close()
  }
}
