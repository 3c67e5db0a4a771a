import { createPrivateKey, X509Certificate } from 'node:crypto'
import { lstatSync, readFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls'
import { tryOr } from '../../lib/errors.js'
import { selfSigned } from '../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'
import { Listener } from './listener.js'
import { KUBELET_CONFIG, type Machine } from './machine.js'
import type { Units } from './units.js'
import { watchInodes } from './watch-inodes.js'

export const PKI_DIR = 'var/lib/kubelet/pki'
const CERT = `${PKI_DIR}/kubelet.crt`
const KEY = `${PKI_DIR}/kubelet.key`
const responseOf = (status: string, body = ''): string =>
  `HTTP/1.1 ${status}\r\nContent-Length: ${body.length}\r\nConnection: close\r\n\r\n${body}`

export interface Pair {
  cert: string
  key: string
}

/** What a kubelet does only in a cluster. */
interface ClusterRole {
  /** Returns whether the kubelet has a login that it can start with. */
  readLogin(): boolean
  startStaticPods(): Promise<void>
  podNames(): string[]
  accepts(client: string | undefined): boolean
}

export const isMatching = ({ cert, key }: Pair): boolean =>
  tryOr(false, () => new X509Certificate(cert).checkPrivateKey(createPrivateKey(key)))

/** The PEM of the certificate that a client has shown. */
export function clientOf(socket: TLSSocket): string | undefined {
  const { raw } = socket.getPeerCertificate()
  return raw && new X509Certificate(raw).toString()
}

/** A stand-in for the kubelet. Like the real one, it reads its pair at start, and exits if that is unusable. */
export class Kubelet {
  readonly listener = new Listener((socket) => this.serve(socket))
  args = [`--config=/${KUBELET_CONFIG}`]
  /** Decides at each start which pair is served. If it returns none, the kubelet exits. */
  choosePair = (onDisk: Pair | undefined): Pair | undefined => onDisk
  running: { pid: number; pair: Pair; context?: SecureContext } | undefined
  cluster: ClusterRole | undefined
  /** Whether it loads a changed pair for every client, as from 1.36. It counts from the next start. */
  reloads = false
  private stopWatching: (() => void) | undefined
  private lastPid = 1000
  private queue: Promise<unknown> = Promise.resolve()

  constructor(
    private readonly machine: Machine,
    private readonly host: string,
    private readonly units: Units,
  ) {}

  /** Like systemctl, it succeeds even if the kubelet exits at once. */
  start(): Promise<void> {
    return this.enqueue(() => this.launch())
  }

  stop(): Promise<void> {
    return this.enqueue(() => this.halt())
  }

  restart(): Promise<void> {
    return this.enqueue(() => this.halt().then(() => this.launch()))
  }

  private enqueue(job: () => Promise<void>): Promise<void> {
    const result = this.queue.then(job)
    this.queue = result.catch(() => {})
    return result
  }

  private async launch(): Promise<void> {
    if (this.running) return
    const pair = this.choosePair(await this.loadPair())
    if (!pair || this.cluster?.readLogin() === false) return
    await this.listener.open()
    this.running = { pid: ++this.lastPid, pair }
    const files = [CERT, KEY].map((file) => this.machine.path(file))
    if (this.reloads) this.stopWatching = watchInodes(files, () => this.reload())
    this.machine.addKubelet(this.running.pid, this.args, this.listener.port, this.units.environment('kubelet'))
    await this.cluster?.startStaticPods()
  }

  private async halt(): Promise<void> {
    if (this.running) this.machine.removeKubelet(this.running.pid)
    this.running = undefined
    this.stopWatching?.()
    await this.listener.close()
  }

  private reload(): void {
    const pair = this.readPair()
    if (pair && this.running) this.running = { pid: this.running.pid, pair }
  }

  private async loadPair(): Promise<Pair | undefined> {
    try {
      const hasFiles = [CERT, KEY].some((file) => lstatSync(this.machine.path(file), { throwIfNoEntry: false }))
      return hasFiles ? this.readPair() : await this.writeSelfSignedPair()
    } catch {
      return undefined
    }
  }

  private readPair(): Pair | undefined {
    const read = (file: string): string => readFileSync(this.machine.path(file), 'utf8')
    const pair = tryOr(undefined, () => ({ cert: read(CERT), key: read(KEY) }))
    return pair && isMatching(pair) ? pair : undefined
  }

  private async writeSelfSignedPair(): Promise<Pair> {
    const key = await generateKey('p256')
    const pair = { cert: selfSigned(key, [this.host]).pem, key: keyToPem(key) }
    this.machine.write(CERT, pair.cert)
    this.machine.write(KEY, pair.key, 0o600)
    return pair
  }

  private serve(socket: Socket): void {
    const secureContext = this.secureContext()
    if (!secureContext) {
      socket.destroy()
      return
    }
    const tls = new TLSSocket(socket, { isServer: true, secureContext, requestCert: this.cluster !== undefined })
    tls.on('error', () => tls.destroy()).once('data', (request) => tls.end(this.answer(String(request), tls)))
  }

  private answer(request: string, tls: TLSSocket): string {
    if (this.cluster?.accepts(clientOf(tls)) === false) return responseOf('401 Unauthorized')
    if (!this.cluster || !request.startsWith('GET /metrics/probes ')) return responseOf('200 OK', 'ok')
    const probes = this.cluster.podNames().map((name) => `prober_probe_total{pod="${name}-${this.host}"} 1\n`)
    return responseOf('200 OK', probes.join(''))
  }

  /** Made at the first handshake, to keep idle nodes small. OpenSSL refuses some pairs, such as a weak key's. */
  private secureContext(): SecureContext | undefined {
    if (!this.running) return undefined
    try {
      this.running.context ??= createSecureContext(this.running.pair)
      return this.running.context
    } catch {
      return undefined
    }
  }
}
