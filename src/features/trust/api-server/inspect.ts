import { setTimeout as sleep } from 'node:timers/promises'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { lastLine } from '../../../core/node/reply.js'
import type { Parameters } from '../../../core/node/script.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { CLIENT_FLAG, Manifest, unusualManifest } from './manifest.js'

/** A control plane's API server: its files, and the process that runs now. */
export interface ApiServer {
  manifest: Manifest
  /** Where certlet keeps the bundle for it. */
  bundlePath: string
  bundle: Certificate[]
  /** In seconds by the node's clock, as `startedAt` is. */
  bundleWrittenAt: number
  /** The CA file that the manifest named before certlet's; empty for none. */
  replacedFlag: string
  /** The manifest from before a change that was neither proven nor undone. */
  backup: string | undefined
  running: { caFile: string; startedAt: number } | undefined
}

export const READ_LOGS = "Read the API server's log in /var/log/pods on that node, and the kubelet's."
const MAX_MANIFEST_BYTES = 256 * 1024

/** Undefined on a node that has no manifest for one. Waits up to `patienceMs` for a change that is under way. */
export async function inspectApiServer(node: RemoteNode, lockTimeoutMs: number): Promise<ApiServer | undefined> {
  const parameters = { max_bytes: MAX_MANIFEST_BYTES, timeout: Math.ceil(lockTimeoutMs / SECOND) }
  const reply = await node.run('inspect_api_server', parameters, stepsFor(node, lockTimeoutMs))
  if (reply.has('odd-manifest')) throw unusualManifest('it is a symbolic link, or larger than 256 KiB')
  const [text] = reply.all('manifest')
  if (text === undefined) return undefined
  if (reply.has('rival')) {
    throw new CertletError(
      'rival-manifest',
      `the kubelet may run ${listed(reply.all('rival'))} in place of kube-apiserver.yaml`,
      'Move it out of the manifests folder. If it was the one in use, the API server restarts.',
    )
  }
  if (!reply.has('can-fetch')) {
    throw new CertletError(
      'no-client',
      'the node has no way to ask its own API server',
      'Install curl or openssl on it.',
    )
  }
  return {
    manifest: new Manifest(text),
    bundlePath: reply.text('bundle-path') ?? '',
    bundle: reply.certificates('bundle'),
    bundleWrittenAt: Number(reply.text('bundle-written')),
    replacedFlag: reply.text('replaced-flag') ?? '',
    backup: reply.all('backup-manifest')[0],
    running: reply.has('started')
      ? { caFile: reply.text('running-flag') ?? '', startedAt: Number(reply.text('started')) }
      : undefined,
  }
}

/** The certificates in a file, given by its path inside the API server's container. */
export async function readCaFile(node: RemoteNode, manifest: Manifest, path: string): Promise<Certificate[]> {
  const file = manifest.onHost(path)
  return file ? (await node.runAgainIfDropped('read_ca_file', { ca_file: file })).certificates('certificates') : []
}

export function connectionParameters(manifest: Manifest): Parameters {
  return {
    api_address: manifest.address,
    client_cert: manifest.fileOf(CLIENT_FLAG),
    client_key: manifest.fileOf('--kubelet-client-key'),
  }
}

/** Asks from the node, since a load balancer could lead to another API server. Returns the complaint, if there is one. */
export async function askApiServer(node: RemoteNode, manifest: Manifest, path: string): Promise<string | undefined> {
  const reply = await node.run(
    'ask_api_server',
    { ...connectionParameters(manifest), path },
    stepsFor(node, 10 * SECOND),
  )
  if (reply.has('ok')) return undefined
  const answer = reply.text('answer') ?? ''
  return lastLine(/"message": ?"((?:[^"\\]|\\.)*)/.exec(answer)?.[1] ?? answer) || 'no answer'
}

/** A request through this very API server to the kubelet of `witness`. Without one, being ready is proof enough. */
export async function proveApiServer(
  node: RemoteNode,
  manifest: Manifest,
  proofNode: string | undefined,
): Promise<void> {
  const deadline = Date.now() + node.options.timeoutMs
  for (;;) {
    const complaint = await askApiServer(
      node,
      manifest,
      proofNode ? `/api/v1/nodes/${proofNode}/proxy/healthz` : '/readyz',
    )
    if (complaint === undefined) return
    // A server that has just started may not know its roles yet. A rejected certificate is final.
    if (complaint.includes('x509') || Date.now() > deadline) {
      const failed = proofNode ? `cannot reach the kubelet of ${proofNode}` : 'is not ready'
      throw new CertletError('api-server-unproven', `the API server ${failed}: ${complaint}`, READ_LOGS)
    }
    await sleep(SECOND)
  }
}

/** How many of the node's timeouts a script that waits for so long may use. */
export function stepsFor({ options: line }: RemoteNode, waitMs: number): number {
  return Math.ceil(waitMs / line.timeoutMs) + 1
}
