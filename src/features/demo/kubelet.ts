import { createPrivateKey, X509Certificate } from 'node:crypto'
import { lstatSync, readFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls'
import { selfSigned } from '../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'
import { Listener } from './listener.js'
import { KUBELET_CONFIG, type Machine } from './machine.js'
import type { Units } from './units.js'

export const PKI_DIR = 'var/lib/kubelet/pki'
const CERT = `${PKI_DIR}/kubelet.crt`
const KEY = `${PKI_DIR}/kubelet.key`
const HEALTHY = 'HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok'

interface Pair {
  cert: string
  key: string
}

/** A stand-in for the kubelet. Like the real one, it reads its pair once at start, and exits if that is unusable. */
export class Kubelet {
  readonly listener = new Listener((socket) => this.serve(socket))
  args = [`--config=/${KUBELET_CONFIG}`]
  /** Decides at each start which pair is served. If it returns none, the kubelet exits. */
  choosePair = (onDisk: Pair | undefined): Pair | undefined => onDisk
  running: { pid: number; pair: Pair; context?: SecureContext } | undefined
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
    if (!pair) return
    await this.listener.open()
    this.running = { pid: ++this.lastPid, pair }
    this.machine.addKubelet(this.running.pid, this.args, this.listener.port, this.units.environment('kubelet'))
  }

  private async halt(): Promise<void> {
    if (this.running) this.machine.removeKubelet(this.running.pid)
    this.running = undefined
    await this.listener.close()
  }

  private async loadPair(): Promise<Pair | undefined> {
    const [certFile, keyFile] = [this.machine.path(CERT), this.machine.path(KEY)]
    try {
      if (![certFile, keyFile].some((file) => lstatSync(file, { throwIfNoEntry: false })))
        return await this.writeSelfSignedPair()
      const pair = { cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') }
      return new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key)) ? pair : undefined
    } catch {
      return undefined
    }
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
    const tls = new TLSSocket(socket, { isServer: true, secureContext })
    tls.on('error', () => tls.destroy()).once('data', () => tls.end(HEALTHY))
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
