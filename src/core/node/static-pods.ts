// Finds a control plane's static pods in what templates/node/static-pods.sh reports.
import { posix } from 'node:path'
import { CertletError } from '../../lib/errors.js'
import { commandLineOf } from '../../lib/kube/container.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { hostPort } from '../../lib/net/dial.js'
import { listed, printable } from '../../lib/text.js'
import { readYaml } from './kubelet-settings.js'
import type { Reply } from './reply.js'

export const MAX_MANIFEST_BYTES = 256 * 1024

interface ManifestFile {
  path: string
  text: string | undefined
  pod: unknown
  /** Why it cannot be read. */
  problem: string | undefined
}

export interface StaticPod {
  path: string
  /** With the values of its environment hidden. Undefined if it is too large. */
  text: string | undefined
  /** Both are undefined in a damaged manifest. */
  spec: unknown
  container: unknown
  /** Set if another file declares the same pod. */
  rivalError: CertletError | undefined
  damageError: CertletError | undefined
}

/** The kubelet tells static pods apart by the pod's name, not the file's. */
export function findStaticPod(reply: Reply, name: string): StaticPod | undefined {
  const manifests = reply.all('static-pod').map((path) => readManifest(reply, path))
  const usual = manifests.find(({ path }) => posix.basename(path) === `${name}.yaml`)
  const podNames = [name, usual && podNameOf(usual)].filter(Boolean)
  const named = manifests.filter((file) => podNames.includes(podNameOf(file)))
  const file = usual ?? named[0]
  if (!file) return undefined
  const spec = at(file.pod, 'spec')
  const container = findContainer(spec, name)
  const rivals = named.filter((other) => other !== file)
  return {
    path: file.path,
    text: file.text,
    spec,
    container,
    rivalError: rivals.length > 0 ? rivalError(file, rivals) : undefined,
    damageError: container ? undefined : damageError(file, name),
  }
}

/** The address at which a node reaches its own listener, bypassing any load balancer. */
export function localAddress(bindAddress: string, port: number | string): string {
  return hostPort(['', '0.0.0.0', '::'].includes(bindAddress) ? '127.0.0.1' : bindAddress, port)
}

function readManifest(reply: Reply, path: string): ManifestFile {
  const [text] = reply.all(`static-pod ${path}`)
  if (text === undefined) return { path, text, pod: undefined, problem: 'is larger than 256 KiB' }
  const { value, fault = 'is not UTF-8 text' } = readYaml(text)
  return { path, text, pod: value, problem: value ? undefined : fault }
}

const podNameOf = ({ pod }: ManifestFile): string | undefined => textAt(pod, 'metadata', 'name')

export function findContainer(spec: unknown, name: string): unknown {
  const containers = listAt(spec, 'containers')
  return (
    containers.find((container) => posix.basename(commandLineOf(container)[0] ?? '') === name) ??
    containers.find((container) => at(container, 'name') === name)
  )
}

function rivalError({ path }: ManifestFile, rivals: readonly ManifestFile[]): CertletError {
  const cause = `the kubelet may run ${listed(rivals.map((rival) => rival.path))} in place of ${posix.basename(path)}`
  const hint = 'Move it out of the manifests folder, on one node at a time. That may stop its pod for some minutes.'
  return new CertletError('rival-manifest', printable(cause), hint)
}

function damageError({ path, problem }: ManifestFile, name: string): CertletError {
  const cause = `${printable(path)} ${problem ?? `has no container for ${name}`}`
  return new CertletError('damaged-manifest', cause, 'Repair that file on the node, then run this again.')
}
