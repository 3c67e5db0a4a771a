import { SERVER_AUTH } from '../../../lib/x509/extensions.js'
import { LOOPBACK } from '../listener.js'
import { isAccepted, type LeafName } from './certificates.js'
import { PKI, pairPath } from './files.js'
import { httpListener, type Reply, type Request } from './http.js'
import { type Host, StaticPod } from './static-pod.js'

export const ETCD_CA = `${PKI}/etcd/ca.crt`

/** A stand-in for one etcd member. It stores nothing, and reads its CA only at its start. */
export class Etcd extends StaticPod {
  readonly clients = this.port('etcd-server', (request) => this.answerClient(request))
  readonly peers = this.port('etcd-peer', (request) => this.answerPeer(request))
  readonly metrics = httpListener((request) => this.answerClient(request))
  readonly listeners = [this.clients, this.peers, this.metrics]
  protected readonly leaves = ['etcd-server', 'etcd-peer'] as const
  protected readonly mounts = [`${PKI}/etcd`]
  protected override readonly bundles = [ETCD_CA]

  constructor(
    host: Host,
    private readonly members: () => Etcd[],
  ) {
    super('etcd', 600_000, host)
  }

  get url(): string {
    return `https://${LOOPBACK}:${this.clients.port}`
  }

  private get peerUrl(): string {
    return `https://${LOOPBACK}:${this.peers.port}`
  }

  hasQuorum(): boolean {
    const members = this.members()
    if (members.length === 1) return this.pid !== undefined
    const connected = members.filter((etcd) => this.acceptsPeer(etcd) && etcd.acceptsPeer(this))
    return connected.includes(this) && connected.length > members.length / 2
  }

  /** Whether a client with this certificate and these CAs, and this member, would accept each other. */
  connectsWith(client: string | undefined, trusted: string | undefined): boolean {
    return this.accepts(client) && isAccepted(this.pair('etcd-server')?.cert, trusted, SERVER_AUTH)
  }

  protected flags() {
    return {
      'advertise-client-urls': this.url,
      'cert-file': `${pairPath('etcd-server')}.crt`,
      'client-cert-auth': 'true',
      'initial-advertise-peer-urls': this.peerUrl,
      'initial-cluster': this.members()
        .map((etcd) => `${etcd.host.name}=${etcd.peerUrl}`)
        .join(),
      'key-file': `${pairPath('etcd-server')}.key`,
      'listen-client-urls': this.url,
      'listen-metrics-urls': `http://${LOOPBACK}:${this.metrics.port}`,
      'listen-peer-urls': this.peerUrl,
      name: this.host.name,
      'peer-cert-file': `${pairPath('etcd-peer')}.crt`,
      'peer-client-cert-auth': 'true',
      'peer-key-file': `${pairPath('etcd-peer')}.key`,
      'peer-trusted-ca-file': ETCD_CA,
      'trusted-ca-file': ETCD_CA,
    }
  }

  private accepts(pem: string | undefined): boolean {
    return isAccepted(pem, this.bundle(ETCD_CA))
  }

  private acceptsPeer(etcd: Etcd): boolean {
    return this.accepts(etcd.pair('etcd-peer')?.cert)
  }

  private port(leaf: LeafName, handle: (request: Request) => Reply) {
    return httpListener(handle, {
      pair: () => this.pair(leaf),
      clientCas: () => this.bundle(ETCD_CA),
      admits: (client) => this.accepts(client),
    })
  }

  private answerClient({ path }: Request): Reply {
    if (path === '/health') return this.hasQuorum() ? [200, { health: 'true' }] : [503, { health: 'false' }]
    return path === '/version' ? [200, { etcdserver: '3.5.21', etcdcluster: '3.5.0' }] : [404, '404 page not found']
  }

  private answerPeer(request: Request): Reply {
    if (request.path !== '/members') return this.answerClient(request)
    const describe = ({ host, peerUrl, url }: Etcd, index: number) => ({
      id: index + 1,
      peerURLs: [peerUrl],
      name: host.name,
      clientURLs: [url],
    })
    return [200, this.members().map(describe)]
  }
}
