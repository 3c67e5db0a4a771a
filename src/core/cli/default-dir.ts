import { SECOND } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import { printable } from '../../lib/text.js'
import { type KubeOptions, openClient } from '../context/cluster-api.js'
import { findHomeFolder } from '../folder/home-folder.js'
import { warningLine } from './error.js'

const TIMEOUT_MS = 5 * SECOND

export async function askClusterUid(kube: KubeOptions): Promise<string> {
  const client = await openClient(kube)
  try {
    return await clusterUid(client, {})
  } finally {
    client.close()
  }
}

/** The folder to use without --dir: the one that setup made in ~/.certlet, or else the current directory. */
export async function defaultDir({ kubeconfig, context }: Partial<KubeOptions>): Promise<string> {
  try {
    const dir = await findHomeFolder(() => askClusterUid({ kubeconfig, context, timeoutMs: TIMEOUT_MS }))
    if (dir) process.stderr.write(`Cluster folder: ${printable(dir)}\n`)
    return dir ?? '.'
  } catch (error) {
    if (!(error instanceof CertletError)) throw error
    const text = `cannot tell which folder in ~/.certlet is this cluster's: ${error.message}. Name it with --dir`
    process.stderr.write(`${warningLine(text)}\n`)
    return '.'
  }
}
