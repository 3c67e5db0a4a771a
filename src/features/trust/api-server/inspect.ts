import { REQUEST_TIMEOUT_MS, readResponse, whyRefused } from '../../../core/node/https.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeScript, Parameters } from '../../../core/node/script.js'
import { findStaticPod, MAX_MANIFEST_BYTES } from '../../../core/node/static-pods.js'
import { readUnfinished } from '../../../core/node/transaction.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { pollUntil } from '../../../lib/poll.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import source from './inspect.sh?raw'
import { CLIENT_FLAG, MANIFEST_BACKUP, Manifest, unusualManifest } from './manifest.js'

/** A control plane's API server: its files, and the process that runs now. */
export type ApiServer = NonNullable<Awaited<ReturnType<typeof inspectApiServer>>>

export const READ_LOGS = "Read the API server's log in /var/log/pods on that node, and the kubelet's."

const inspectScript = (entry: string): NodeScript => ({
  entry,
  uses: ['transaction', 'ca-facts', 'https', 'static-pods'],
  sources: [source],
})

/** Undefined on a node that has no manifest for one. Waits up to `lockTimeoutMs` for a change that is under way. */
export async function inspectApiServer(node: RemoteNode, lockTimeoutMs: number) {
  const parameters = {
    manifest_backup: MANIFEST_BACKUP,
    max_bytes: MAX_MANIFEST_BYTES,
    lock_timeout: Math.ceil(lockTimeoutMs / SECOND),
  }
  const reply = await node.run(inspectScript('inspect_api_server'), parameters, timeoutsFor(node, lockTimeoutMs))
  if (reply.has('odd-manifest')) throw unusualManifest('it is a symbolic link, or larger than 256 KiB')
  const [text] = reply.all('manifest')
  if (text === undefined) return undefined
  const rivalError = findStaticPod(reply, 'kube-apiserver')?.rivalError
  if (rivalError) throw rivalError
  if (!reply.has('can-fetch'))
    throw new CertletError('no-client', 'the node has no HTTPS client', 'Install curl or openssl on it.')
  return {
    manifest: new Manifest(text),
    /** Where certlet keeps the bundle for it. */
    bundlePath: reply.text('bundle-path') ?? '',
    bundle: reply.certificates('bundle'),
    /** In seconds by the node's clock, as `startedAt` is. */
    bundleWrittenAt: Number(reply.text('bundle-written')),
    /** The CA file that the manifest named before certlet's; empty for none. */
    replacedFlag: reply.text('replaced-flag') ?? '',
    /** A change that was neither confirmed nor reverted. */
    unfinished: readUnfinished(reply),
    /** The manifest from before such a change. certlet's first release left only this, and no record. */
    backup: reply.all('backup-manifest')[0],
    running: reply.has('started')
      ? { caFile: reply.text('running-flag') ?? '', startedAt: Number(reply.text('started')) }
      : undefined,
  }
}

/** The certificates in a file, given by its path inside the API server's container. */
export async function readCaFile(node: RemoteNode, manifest: Manifest, path: string): Promise<Certificate[]> {
  const file = manifest.hostPathOf(path)
  return file ? (await node.run(inspectScript('read_ca_file'), { ca_file: file })).certificates('certificates') : []
}

/** What a node script needs to send this API server a request. */
export function connectionParameters(manifest: Manifest): Parameters {
  return {
    api_address: manifest.address,
    client_cert: manifest.hostFileOf(CLIENT_FLAG),
    client_key: manifest.hostFileOf('kubelet-client-key'),
  }
}

/** Why a request fails, if it does. It is sent from the node, since a load balancer could pick another API server. */
export async function whyRequestFails(node: RemoteNode, manifest: Manifest, path: string): Promise<string | undefined> {
  const parameters = { ...connectionParameters(manifest), path }
  const reply = await node.run(inspectScript('query_api_server'), parameters, timeoutsFor(node, REQUEST_TIMEOUT_MS))
  return reply.has('ok') ? undefined : whyRefused(readResponse(reply.text('response')))
}

/** Proves that this API server reaches the kubelet of `proofNode`, or without one that it is ready. */
export async function proveApiServer(node: RemoteNode, manifest: Manifest, proofNode?: string): Promise<void> {
  const path = proofNode ? `/api/v1/nodes/${proofNode}/proxy/healthz` : '/readyz'
  const why = await pollUntil(
    () => whyRequestFails(node, manifest, path),
    // An API server that has just started may not have loaded its RBAC rules yet. A rejected certificate is final.
    (why) => why === undefined || why.includes('x509'),
    { timeoutMs: node.options.timeoutMs, intervalMs: SECOND },
  )
  if (why === undefined) return
  const failed = proofNode ? `cannot reach the kubelet of ${proofNode}` : 'is not ready'
  throw new CertletError('api-server-unproven', `the API server ${failed}: ${why}`, READ_LOGS)
}

/** How many of the node's timeouts to allow a script that may wait for so long. */
export function timeoutsFor({ options }: RemoteNode, waitMs: number): number {
  return Math.ceil(waitMs / options.timeoutMs) + 1
}
