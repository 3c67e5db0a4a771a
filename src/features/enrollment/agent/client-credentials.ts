// The kubelet's credentials for the API server, laid out as its own client-certificate rotation expects them.

import type { KeyObject } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { syncFolder, writeDurably, writing } from '../../../core/folder/storage/durable.js'
import { CertletError } from '../../../lib/errors.js'
import { kubeconfigText } from '../../../lib/kube/kubeconfig-text.js'
import { clientCertificateProblem, isApiServerUrl } from '../../../lib/kube/node-identity.js'
import { quoted } from '../../../lib/text.js'
import { parseCertificates, toPem } from '../../../lib/x509/certificate.js'
import { generateKey, keyToPem } from '../../../lib/x509/keys.js'
import { makeNodeRequest } from '../../../lib/x509/request.js'
import type { ClientGrant } from '../protocol.js'
import { badAnswer } from './answers.js'

export interface ClientPaths {
  name: string
  kubeconfigPath: string
  pkiDir: string
}

export type PendingClient = NonNullable<Awaited<ReturnType<typeof prepareClient>>>

/** A key, its CSR, and how to install the answer. Undefined if the kubelet has credentials: they are never replaced. */
export async function prepareClient(paths: ClientPaths, earlier?: KeyObject) {
  if (hasCredentials(paths)) return undefined
  const key = earlier ?? (await generateKey('p256'))
  const install = async (grant: ClientGrant | undefined): Promise<void> => {
    if (!grant) throw badAnswer('it holds no client certificate')
    store(paths, key, verifyClientGrant(grant, paths.name, key))
  }
  return { key, request: makeNodeRequest(key, paths.name), install }
}

const pairPath = (pkiDir: string, qualifier = 'current'): string => resolve(pkiDir, `kubelet-client-${qualifier}.pem`)

/** A kubeconfig that points at a missing pair does not count, as an interrupted `store` leaves one. */
function hasCredentials({ kubeconfigPath, pkiDir }: ClientPaths): boolean {
  const current = pairPath(pkiDir)
  return existsSync(current) || (existsSync(kubeconfigPath) && !readFileSync(kubeconfigPath, 'utf8').includes(current))
}

/** Checks the grant, and strips it to certificates and a URL. */
function verifyClientGrant({ certificate, server, clusterCa }: ClientGrant, name: string, key: KeyObject): ClientGrant {
  const refuse = (message: string) => new CertletError('bad-grant', message, "Read the enrollment service's log.")
  const [chain, cas] = [parseCertificates(certificate), parseCertificates(clusterCa)]
  const problem = clientCertificateProblem(chain[0], name, key)
  if (problem !== undefined) throw refuse(`the client certificate from the service is refused: ${problem}`)
  if (!isApiServerUrl(server)) throw refuse(`the service gave ${quoted(server)} as the API server's HTTPS URL`)
  if (cas.length === 0) throw refuse("the service did not give the cluster's CA")
  return { certificate: toPem(chain), server, clusterCa: toPem(cas) }
}

/** The link comes last, so that the credentials are either complete or absent. */
function store(paths: ClientPaths, key: KeyObject, grant: ClientGrant): void {
  if (hasCredentials(paths)) {
    const message = 'the kubelet got credentials from elsewhere during the enrollment, so certlet kept those'
    throw new CertletError('credentials-exist', message, 'Let only one of certlet and kubeadm join this node.')
  }
  const { kubeconfigPath, pkiDir } = paths
  const current = pairPath(pkiDir)
  const dated = pairPath(pkiDir, new Date().toISOString().slice(0, 19).replace(/\D/g, '-'))
  writeIfMissing(join(dirname(kubeconfigPath), 'pki', 'ca.crt'), grant.clusterCa, 0o644)
  writeIfMissing(kubeconfigPath, kubeletKubeconfig(grant, current), 0o600)
  writing(current, () => {
    mkdirSync(pkiDir, { recursive: true, mode: 0o755 })
    writeDurably(dated, grant.certificate + keyToPem(key), 0o600)
    // Only a dangling link can be here.
    rmSync(current, { force: true })
    symlinkSync(dated, current)
    syncFolder(pkiDir)
  })
}

function writeIfMissing(path: string, text: string, mode: number): void {
  if (existsSync(path)) return
  writing(path, () => mkdirSync(dirname(path), { recursive: true, mode: 0o755 }))
  writeDurably(path, text, mode)
}

function kubeletKubeconfig({ server, clusterCa }: ClientGrant, pair: string): string {
  const names = { cluster: 'default-cluster', user: 'default-auth', context: 'default-context' }
  return kubeconfigText({ names, server, ca: clusterCa, user: { 'client-certificate': pair, 'client-key': pair } })
}
