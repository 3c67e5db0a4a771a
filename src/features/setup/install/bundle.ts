// certlet's own code, as ConfigMaps that templates/kubernetes/setup/start.js checks and unpacks.

import { brotliCompressSync, brotliDecompressSync, constants } from 'node:zlib'
import { sha256Hex } from '../../../lib/digest.js'
import { tryOr } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { configMapPath, type KubeObject, newConfigMap } from '../../../lib/kube/object.js'
import type { ClusterStep } from '../../../lib/kube/plan.js'
import { listTemplates, readPackageFile } from '../../../lib/templates.js'
import { deleteObject } from './kinds.js'
import { type Component, labelsOf, NAMESPACES, selectorOf } from './names.js'

/** A ConfigMap holds 1 MiB, and source text shrinks to about a quarter. */
const PART_BYTES = 2.5 * 2 ** 20
/** The highest quality saves a tenth more, and takes fifty times as long. */
const COMPRESSION = { params: { [constants.BROTLI_PARAM_QUALITY]: 5 } }

export interface BundlePart {
  /** Of its ConfigMap. */
  name: string
  /** Of the uncompressed bytes, because two versions of Node may compress them differently. */
  digest: string
  bytes: Buffer
}

export interface Bundle {
  version: string
  parts: BundlePart[]
}

/** What scripts/pod-files.js writes. */
interface PodFiles {
  copied: string[]
  written: Record<string, string>
  version: string
}

export function ownBundle(): Bundle {
  const { copied, written, version }: PodFiles = JSON.parse(readPackageFile('dist/pod-files.json'))
  const paths = [...copied, ...listTemplates().map((path) => `templates/${path}`)]
  const files = Object.fromEntries(paths.map((path) => [path, readPackageFile(path)]))
  return { version, parts: splitIntoParts({ ...files, ...written }) }
}

export function splitIntoParts(files: Record<string, string>, partBytes = PART_BYTES): BundlePart[] {
  const archive = Buffer.from(JSON.stringify(files))
  return Array.from({ length: Math.ceil(archive.length / partBytes) }, (_, index) => {
    const bytes = archive.subarray(index * partBytes, (index + 1) * partBytes)
    const digest = sha256Hex(bytes)
    return { name: `certlet-bundle-${digest.slice(0, 16)}`, digest, bytes }
  })
}

export const compress = ({ bytes }: BundlePart): Buffer => brotliCompressSync(bytes, COMPRESSION)

function holds(map: KubeObject | undefined, { digest, bytes }: BundlePart): boolean {
  const stored = Buffer.from(textAt(map, 'binaryData', digest) ?? '', 'base64')
  return tryOr(false, () => brotliDecompressSync(stored, { maxOutputLength: bytes.length }).equals(bytes))
}

async function store(client: KubeClient, component: Component, part: BundlePart): Promise<void> {
  const path = configMapPath(NAMESPACES[component], part.name)
  const found = await client.find(path)
  if (holds(found, part)) return
  // An immutable ConfigMap cannot be repaired in place.
  if (found) await deleteObject(client, path, found.metadata.uid)
  const map = newConfigMap(NAMESPACES[component], part.name)
  map.metadata.labels = labelsOf(component)
  const binaryData = { [part.digest]: compress(part).toString('base64') }
  await client.write(path, undefined, { ...map, immutable: true, binaryData }, {})
}

/** A step for each part that is missing or damaged. */
export async function bundleSteps(client: KubeClient, component: Component, bundle: Bundle): Promise<ClusterStep[]> {
  const namespace = NAMESPACES[component]
  const steps: ClusterStep[] = []
  for (const part of bundle.parts) {
    const found = await client.find(configMapPath(namespace, part.name))
    if (holds(found, part)) continue
    const title = `${found ? 'replace the damaged' : "store certlet's"} bundle in the ConfigMap ${namespace}/${part.name}`
    steps.push({ title, diff: '', apply: () => store(client, component, part) })
  }
  return steps
}

/** Deletes the stored parts, except those in `kept`. */
export async function pruneSteps(client: KubeClient, component: Component, kept: readonly BundlePart[]) {
  const namespace = NAMESPACES[component]
  const path = `/api/v1/namespaces/${namespace}/configmaps?${selectorOf(component)}`
  return client.list(path, (item): ClusterStep | undefined => {
    const { name = '', uid } = (item as KubeObject).metadata
    if (kept.some((part) => part.name === name)) return undefined
    const apply = () => deleteObject(client, configMapPath(namespace, name), uid)
    return { title: `delete the ConfigMap ${namespace}/${name}`, diff: '', apply }
  })
}
