import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { SECOND } from '../../lib/duration.js'
import { CertletError, codeOf, messageOf } from '../../lib/errors.js'
import { dial, hostPort } from '../../lib/net/dial.js'
import { servedChain } from '../../lib/net/handshake.js'
import { retryUntil } from '../../lib/poll.js'
import { type Certificate, type Chain, certificateFromDer } from '../../lib/x509/certificate.js'
import { isOwnAddress } from './addresses.js'
import type { BasicFacts } from './facts.js'
import type { RemoteNode } from './remote-node.js'

const RETRY_MS = 200
// A firewall that drops packets must not cost every node a whole timeout.
const DIAL_MS = 2 * SECOND

export type Route = 'direct' | 'tunnel' | 'node'

export interface ServedCertificate {
  chain: Chain
  route: Route
}

/** Fresh handshakes with one node's kubelet, by the first route that leads there. */
export class KubeletProbe {
  #routes: Route[] = []
  readonly #listener: string
  /** The dialled address is not the node's own, so its other ports may lead to another machine. */
  readonly #forwarded: boolean

  constructor(
    private readonly node: RemoteNode,
    private readonly facts: Pick<BasicFacts, 'listener' | 'hasOpenssl' | 'addresses' | 'installed'>,
  ) {
    const { transport } = node
    this.#listener = facts.listener ?? '127.0.0.1'
    this.#forwarded = !isOwnAddress(transport.address ?? transport.host, facts.addresses)
    // Behind a bastion, the same address may be another machine on the operator's network.
    if (transport.direct) this.#routes.push('direct')
    if (transport.tunnel) this.#routes.push('tunnel')
    if (facts.hasOpenssl) this.#routes.push('node')
  }

  /** Stops dialling the node's address, once that has been seen to lead elsewhere. Says whether a route is left. */
  avoidDirect(): boolean {
    this.#routes = this.#routes.filter((route) => route !== 'direct')
    return this.#routes.length > 0
  }

  async handshake(timeoutMs = this.node.options.timeoutMs): Promise<ServedCertificate> {
    if (this.#routes.length === 0) {
      const cause = 'the node has no openssl, and nothing else can see what its kubelet serves'
      throw new CertletError('no-handshake', cause, 'Install openssl on the node.')
    }
    const seen = await this.#tryRoutes(this.#routes, timeoutMs)
    const [leaf] = seen.chain
    if (seen.route !== 'direct' || !this.#forwarded || this.facts.installed.chain[0]?.der.equals(leaf.der)) return seen
    // A gateway that forwards SSH may have a kubelet of its own. Only a route through the login can tell.
    const inside = await this.#tryRoutes(this.#routes.slice(1), timeoutMs).catch((error: unknown) => {
      if (this.facts.hasOpenssl) throw error
      return seen
    })
    if (inside.chain[0].der.equals(leaf.der)) return seen
    this.avoidDirect()
    return inside
  }

  /** For a kubelet that has just started: tries until a handshake works, for one timeout. */
  awaitHandshake(): Promise<ServedCertificate> {
    const { timeoutMs } = this.node.options
    return retryUntil((remainingMs) => this.handshake(remainingMs), { timeoutMs, intervalMs: RETRY_MS })
  }

  async #tryRoutes(routes: readonly Route[], timeoutMs: number): Promise<ServedCertificate> {
    const failures: string[] = []
    for (const route of routes) {
      let opened = false
      try {
        const stream = route === 'node' ? undefined : await this.#open(route, timeoutMs)
        opened = route === 'direct' && !this.#forwarded
        const [leaf, ...rest] = stream ? await kubeletChain(stream, timeoutMs) : await this.#handshakeOnNode(timeoutMs)
        if (leaf) return { chain: [leaf, ...rest], route }
        failures.push(`${route}: no certificate`)
      } catch (error) {
        failures.push(`${route}: ${messageOf(error)}`)
        // The port is open and silent; it would be no less so by another route.
        if (opened && codeOf(error) === 'timeout') break
      }
    }
    throw new CertletError(
      'no-handshake',
      `no TLS handshake with port ${this.node.settings.kubeletPort} (${failures.join('; ')})`,
      "Read the kubelet's log on the node. If it runs: open the port to this machine, allow SSH forwarding, or install openssl there.",
    )
  }

  async #open(route: Route, timeoutMs: number): Promise<Duplex | undefined> {
    const { transport, settings } = this.node
    if (route === 'tunnel') return this.node.tunnel(this.#listener, settings.kubeletPort, timeoutMs)
    return dialKubelet(transport.address ?? transport.host, settings.kubeletPort, timeoutMs)
  }

  async #handshakeOnNode(timeoutMs: number): Promise<Certificate[]> {
    const listener = hostPort(this.#listener, this.node.settings.kubeletPort)
    const parameters = { listener, timeout: Math.ceil(timeoutMs / SECOND) }
    return (await this.node.run({ entry: 'handshake', uses: ['handshake'] }, parameters)).certificates('handshake')
  }
}

/** What the kubelet serves, if it serves anything. */
export async function handshakeIfListening(
  node: RemoteNode,
  facts: BasicFacts,
): Promise<ServedCertificate | undefined> {
  return facts.listener ? new KubeletProbe(node, facts).handshake().catch(() => undefined) : undefined
}

/**
 * The same leaf means the same names and serial. The rest is compared only for presence: TLS libraries add a root
 * that they know, or drop one.
 */
export function servesChain(served: ServedCertificate, chain: readonly Certificate[]): boolean {
  const [leaf, ...rest] = chain
  const sent = (wanted: Certificate): boolean =>
    wanted.subject === wanted.issuer || served.chain.some(({ der }) => der.equals(wanted.der))
  return leaf !== undefined && served.chain[0].der.equals(leaf.der) && rest.every(sent)
}

/** Dials directly, whatever proxy the environment names. */
export function dialKubelet(host: string, port: number, timeoutMs: number): Promise<Socket> {
  return dial(host, port, Math.min(timeoutMs, DIAL_MS))
}

/** The chain that a fresh handshake shows. Closes the stream. */
export async function kubeletChain(stream: Duplex, timeoutMs: number): Promise<Chain> {
  const [leaf, ...rest] = (await servedChain(stream, timeoutMs)).map((der) => certificateFromDer(der))
  if (!leaf) throw new Error('it sent no certificate')
  return [leaf, ...rest]
}
