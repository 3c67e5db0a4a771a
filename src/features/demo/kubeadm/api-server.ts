import { createSecureContext } from 'node:tls'
import type { Pair } from '../kubelet.js'
import { LOOPBACK } from '../listener.js'
import { ADMINS, isAccepted, MASTERS, subjectValues } from './certificates.js'
import { ETCD_CA, type Etcd } from './etcd.js'
import { CLUSTER_CA, PKI, pairPath } from './files.js'
import { failure, httpListener, type Reply, type Request } from './http.js'
import { type Host, StaticPod } from './static-pod.js'

export const LOOPBACK_NAME = 'apiserver-loopback-client'
const FRONT_PROXY_CA = `${PKI}/front-proxy-ca.crt`

/** A stand-in for the API server: its TLS, its logins and its health. `answer` serves the cluster's objects. */
export class ApiServer extends StaticPod {
  private readonly port = httpListener((request) => this.intercept(request) ?? this.handle(request), {
    pair: () => this.pair('apiserver'),
    clientCas: () => `${this.clientCas}${this.frontProxyCas}`,
    SNICallback: (name, use) => use(null, name === LOOPBACK_NAME ? createSecureContext(this.loopback) : undefined),
  })
  readonly listeners = [this.port]
  /** Sees each request first. */
  intercept = (_request: Request): Reply | undefined => undefined
  /** The in-memory certificate of this process. Each start puts `freshLoopback` here. */
  loopback: Pair
  protected readonly leaves = [
    'apiserver',
    'apiserver-etcd-client',
    'apiserver-kubelet-client',
    'front-proxy-client',
  ] as const
  protected readonly mounts = [PKI]
  protected override readonly bundles = [CLUSTER_CA, FRONT_PROXY_CA, ETCD_CA]
  /** The two processes that have a connection. It outlasts a change of their certificates. */
  private connected = ''

  constructor(
    host: Host,
    private readonly etcd: Etcd,
    private readonly freshLoopback: Pair,
    private readonly answer: (request: Request) => Reply,
  ) {
    super('kube-apiserver', 700_000, host)
    this.loopback = freshLoopback
  }

  get url(): string {
    return `https://${LOOPBACK}:${this.port.port}`
  }

  get clientCas(): string {
    return this.bundle(CLUSTER_CA, { reloaded: true }) ?? ''
  }

  get frontProxyCas(): string {
    return this.bundle(FRONT_PROXY_CA, { reloaded: true }) ?? ''
  }

  override async start(): Promise<void> {
    if (!this.pid) this.loopback = this.freshLoopback
    await super.start()
    this.isReady()
  }

  isReady(): boolean {
    const processes = `${this.pid} ${this.etcd.pid}`
    if (this.etcd.connectsWith(this.pair('apiserver-etcd-client')?.cert, this.bundle(ETCD_CA)))
      this.connected = processes
    return this.connected === processes && this.etcd.hasQuorum()
  }

  protected flags() {
    return {
      'advertise-address': this.host.address,
      'bind-address': LOOPBACK,
      'client-ca-file': CLUSTER_CA,
      'etcd-cafile': ETCD_CA,
      'etcd-certfile': `${pairPath('apiserver-etcd-client')}.crt`,
      'etcd-keyfile': `${pairPath('apiserver-etcd-client')}.key`,
      'etcd-servers': this.etcd.url,
      'kubelet-client-certificate': `${pairPath('apiserver-kubelet-client')}.crt`,
      'kubelet-client-key': `${pairPath('apiserver-kubelet-client')}.key`,
      'proxy-client-cert-file': `${pairPath('front-proxy-client')}.crt`,
      'proxy-client-key-file': `${pairPath('front-proxy-client')}.key`,
      'request-timeout': '100ms',
      'requestheader-allowed-names': 'front-proxy-client',
      'requestheader-client-ca-file': FRONT_PROXY_CA,
      'requestheader-group-headers': 'X-Remote-Group',
      'requestheader-username-headers': 'X-Remote-User',
      'secure-port': this.port.port,
      'service-cluster-ip-range': '10.96.0.0/16',
      'tls-cert-file': `${pairPath('apiserver')}.crt`,
      'tls-private-key-file': `${pairPath('apiserver')}.key`,
    }
  }

  private handle(request: Request): Reply {
    const { method, path, client } = request
    const groups = this.authenticate(request)
    if (client && !groups) return failure(401, 'Unauthorized')
    if (/^\/(readyz|livez|healthz)\b/.test(path)) return this.isReady() ? [200, 'ok'] : [500, '[-]etcd failed']
    if (path === '/version') return [200, { major: '1', minor: '34', gitVersion: 'v1.34.3' }]
    const isAdmin = groups?.some((group) => group === ADMINS || group === MASTERS)
    if (!groups || (method !== 'GET' && !isAdmin)) return failure(403, 'Forbidden')
    if (!this.isReady()) return failure(500, 'etcdserver: request timed out')
    return path === '/api' ? [200, { kind: 'APIVersions', versions: ['v1'] }] : this.answer(request)
  }

  /** The client's groups, if it has logged in. */
  private authenticate({ client, headers }: Request): string[] | undefined {
    if (!client) return undefined
    if (isAccepted(client, this.clientCas)) return subjectValues(client, 'O')
    const isProxy = isAccepted(client, this.frontProxyCas) && subjectValues(client, 'CN').includes('front-proxy-client')
    return isProxy && headers['x-remote-user'] ? [headers['x-remote-group'] ?? []].flat() : undefined
  }
}
