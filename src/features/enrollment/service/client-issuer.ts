// Gets a kubelet its client certificate from Kubernetes, since only Kubernetes has the cluster CA's key.
import { type KeyObject, randomBytes } from 'node:crypto'
import { type KubeOptions, refuseOtherCluster } from '../../../core/context/cluster-api.js'
import { readClusterRecord } from '../../../core/folder/cluster-record.js'
import { checkPermissions, permissionsTo, refuseGuessedCluster } from '../../../core/service/cluster-access.js'
import { Refusal } from '../../../core/service/http.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import { KubeClient } from '../../../lib/kube/client.js'
import { clusterUid, type Permission, readClusterInfo } from '../../../lib/kube/cluster.js'
import {
  approveCsr,
  awaitCertificate,
  CSR_GROUP,
  createCsr,
  deleteCsr,
  KUBELET_CLIENT_SIGNER,
} from '../../../lib/kube/csr.js'
import { loadKubeconfig } from '../../../lib/kube/kubeconfig.js'
import { clientCertificateProblem, isApiServerUrl } from '../../../lib/kube/node-identity.js'
import { isReady, nodePath } from '../../../lib/kube/nodes.js'
import { parseCertificates, toPem } from '../../../lib/x509/certificate.js'
import type { ClientGrant } from '../protocol.js'
import { checkClientRequest } from './requests.js'

interface ClientOrder {
  name: string
  /** A CSR in PEM. */
  request: string
  /** Whether the last client certificate for this name went to the same identity. */
  heldByApplicant: boolean
}

interface ClientIssuerOptions extends KubeOptions {
  /** The URL that nodes should dial, if it is not the one that the cluster publishes. */
  apiServer?: string | undefined
}

const CSR = { group: CSR_GROUP, resource: 'certificatesigningrequests' }
const PERMISSIONS: readonly Permission[] = [
  ...permissionsTo('create get delete', CSR),
  { verb: 'update', ...CSR, subresource: 'approval' },
  { verb: 'approve', group: CSR_GROUP, resource: 'signers', name: KUBELET_CLIENT_SIGNER },
  { verb: 'get', resource: 'nodes' },
  { verb: 'get', resource: 'configmaps', namespace: 'kube-public', name: 'cluster-info' },
  { verb: 'get', resource: 'namespaces', name: 'kube-system' },
]

export class ClientIssuer {
  static async open(dir: string, options: ClientIssuerOptions): Promise<ClientIssuer> {
    refuseGuessedCluster(dir, options)
    const client = new KubeClient(await loadKubeconfig(options), options.timeoutMs)
    try {
      const missing = await checkPermissions(client, PERMISSIONS)
      if (missing)
        throw new CertletError('api-forbidden', missing, 'Bind it to the roles in templates/rbac/enrollment.yaml.')
      refuseOtherCluster(readClusterRecord(dir), await clusterUid(client, {}), client)
      const issuer = new ClientIssuer(client, options)
      await issuer.#readEndpoint()
      return issuer
    } catch (error) {
      client.close()
      throw error
    }
  }

  private constructor(
    readonly client: KubeClient,
    private readonly options: ClientIssuerOptions,
  ) {}

  /** Every failure is a Refusal. */
  async issue(order: ClientOrder): Promise<ClientGrant> {
    const key = checkClientRequest(order.request, order.name)
    if (!order.heldByApplicant) await this.#refuseReadyNode(order.name)
    try {
      // Read each time: the cluster's CA may be replaced while the service runs.
      const endpoint = await this.#readEndpoint()
      return { ...endpoint, certificate: await this.#requestCertificate(order, key) }
    } catch (error) {
      throw unavailable(`Kubernetes gave no client certificate for ${order.name}`, error)
    }
  }

  async #readEndpoint(): Promise<Omit<ClientGrant, 'certificate'>> {
    const { config } = this.client
    const published = await readClusterInfo(this.client)
    const server = this.options.apiServer ?? published.server ?? config.server.href.replace(/\/$/, '')
    if (!isApiServerUrl(server)) {
      const message = "the API server's address for nodes is not a URL such as https://192.0.2.10:6443"
      throw new InputError('bad-api-server', message, 'Give one with --api-server.')
    }
    const clusterCa = toPem(parseCertificates(published.ca ?? config.tls.ca ?? ''))
    if (clusterCa) return { server, clusterCa }
    const message = "neither kube-public/cluster-info nor the kubeconfig has the cluster's CA, which a node needs"
    throw new InputError('no-cluster-ca', message, 'Set certificate-authority in the kubeconfig.')
  }

  async #refuseReadyNode(name: string): Promise<void> {
    const node = await this.client.find(nodePath(name)).catch((error: unknown) => {
      throw unavailable(`cannot tell whether ${name} is a Ready Node`, error)
    })
    if (!isReady(node)) return
    const hint = `Enroll under another name. If this machine replaces that one, shut that down and run: kubectl delete node ${name}`
    throw new Refusal(409, 'node-taken', `${name} is a Ready Node that another identity holds`, hint)
  }

  async #requestCertificate({ name, request }: ClientOrder, key: KeyObject): Promise<string> {
    const { client, options } = this
    const forRsa = key.asymmetricKeyType === 'rsa' ? ['key encipherment'] : []
    const spec = { request, signerName: KUBELET_CLIENT_SIGNER, usages: ['digital signature', ...forRsa, 'client auth'] }
    const csr = await createCsr(client, `certlet-${randomBytes(12).toString('hex')}`, spec)
    try {
      await approveCsr(client, csr, { reason: 'CertletEnrolled', message: `${name} proved its identity to certlet` })
      const chain = parseCertificates(await awaitCertificate(client, csr, options.timeoutMs))
      const problem = clientCertificateProblem(chain[0], name, key)
      if (problem === undefined) return toPem(chain)
      const hint = `Check what signs for ${KUBELET_CLIENT_SIGNER}.`
      throw new CertletError('bad-certificate', `the signer's answer is refused: ${problem}`, hint)
    } finally {
      // A failure to delete is harmless: kube-controller-manager removes old CSRs.
      await deleteCsr(client, csr).catch(() => undefined)
    }
  }
}

function unavailable(what: string, error: unknown): Refusal {
  const { code, message, hint } = asCertletError(error)
  return new Refusal(503, code, `${what}: ${message}`, hint, 10 * SECOND)
}
