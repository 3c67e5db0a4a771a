// Finds a component's static pod among the files of the manifests folder.
import { posix } from 'node:path'
import { readYaml } from '../../../core/node/kubelet-settings.js'
import type { Reply } from '../../../core/node/reply.js'
import { MAX_MANIFEST_BYTES, rivalManifests } from '../../../core/node/static-pods.js'
import { CertletError } from '../../../lib/errors.js'
import { commandLineOf } from '../../../lib/kube/container.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { printable } from '../../../lib/text.js'

export interface ManifestFile {
  path: string
  pod: unknown
  /** Why it cannot be read. */
  problem: string | undefined
}

export interface StaticPod {
  path: string
  /** Both are undefined in a damaged manifest. */
  spec: unknown
  container: unknown
  fault: CertletError | undefined
}

export function readManifests(reply: Reply): ManifestFile[] {
  return reply.all('manifest').map((path) => {
    const text = reply.all(`manifest ${path}`)[0] ?? ''
    if (Buffer.byteLength(text) >= MAX_MANIFEST_BYTES)
      return { path, pod: undefined, problem: 'is larger than 256 KiB' }
    const { value, fault } = readYaml(text)
    return { path, pod: value, problem: value ? undefined : (fault ?? 'is not UTF-8 text') }
  })
}

/** The kubelet tells static pods apart by the pod's name, not the file's. */
export function findStaticPod(manifests: readonly ManifestFile[], name: string): StaticPod | undefined {
  const usual = manifests.find(({ path }) => posix.basename(path) === `${name}.yaml`)
  const podNames = [name, usual && podNameOf(usual)].filter(Boolean)
  const named = manifests.filter((file) => podNames.includes(podNameOf(file)))
  const file = usual ?? named[0]
  if (!file) return undefined
  const spec = at(file.pod, 'spec')
  const container = findContainer(spec, name)
  const rivals = named.filter((other) => other !== file).map(({ path }) => path)
  const found = { path: file.path, spec, container }
  if (rivals.length > 0) return { ...found, fault: rivalManifests(rivals, posix.basename(file.path)) }
  return { ...found, fault: container ? undefined : damagedManifest(file, name) }
}

const podNameOf = ({ pod }: ManifestFile): string | undefined => textAt(pod, 'metadata', 'name')

function findContainer(spec: unknown, name: string): unknown {
  const containers = listAt(spec, 'containers')
  return (
    containers.find((container) => posix.basename(commandLineOf(container)[0] ?? '') === name) ??
    containers.find((container) => at(container, 'name') === name)
  )
}

function damagedManifest({ path, problem }: ManifestFile, name: string): CertletError {
  const cause = `${printable(path)} ${problem ?? `has no container for ${name}`}`
  return new CertletError('damaged-manifest', cause, `Repair it: a restarted kubelet could not run ${name}.`)
}
