// certlet's own code, as ConfigMaps that templates/pod/start-service.js checks and unpacks.

import { randomBytes } from 'node:crypto'
import { brotliCompressSync, brotliDecompressSync, constants } from 'node:zlib'
import { sha256Hex } from '../../../lib/digest.js'
import { tryOr } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { configMapPath, type KubeObject, newConfigMap } from '../../../lib/kube/object.js'
import { type ClusterStep, plainStep } from '../../../lib/kube/plan.js'
import { listTemplates, readPackageFile } from '../../../lib/templates.js'
import { deleteObject } from './kinds.js'
import { type Component, labelsOf, NAMESPACES, selectorOf } from './names.js'

/** A ConfigMap holds 1 MiB, and source text shrinks to about a quarter. */
const PART_BYTES = 2.5 * 2 ** 20
/** The default, which is the highest, takes seconds. */
const COMPRESSION = { params: { [constants.BROTLI_PARAM_QUALITY]: 5 } }

export interface BundlePart {
  /** Of the uncompressed bytes, because two versions of Node may compress them differently. */
  digest: string
  bytes: Buffer
}

/** The ConfigMap `name` has the part under the key `digest`. */
export interface StoredPart {
  name: string
  digest: string
}

interface Bundle {
  version: string
  parts: BundlePart[]
}

/** What scripts/package/pod-files.js writes. */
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
    return { digest: sha256Hex(bytes), bytes }
  })
}

export const compress = ({ bytes }: BundlePart): Buffer => brotliCompressSync(bytes, COMPRESSION)

function holds(map: KubeObject, { digest, bytes }: BundlePart): boolean {
  const stored = Buffer.from(textAt(map, 'binaryData', digest) ?? '', 'base64')
  return tryOr(false, () => brotliDecompressSync(stored, { maxOutputLength: bytes.length }).equals(bytes))
}

/** Never a name that was used before: a kubelet keeps its copy of an immutable ConfigMap, even of a damaged one. */
const newName = ({ digest }: BundlePart): string =>
  `certlet-bundle-${digest.slice(0, 10)}-${randomBytes(3).toString('hex')}`

function storeStep(client: KubeClient, component: Component, name: string, part: BundlePart): ClusterStep {
  const namespace = NAMESPACES[component]
  return plainStep(`store certlet's bundle in the ConfigMap ${namespace}/${name}`, async () => {
    const map = newConfigMap(namespace, name)
    map.metadata.labels = labelsOf(component)
    const binaryData = { [part.digest]: compress(part).toString('base64') }
    await client.write(configMapPath(namespace, name), undefined, { ...map, immutable: true, binaryData }, {})
  })
}

/** Where each part will be, the steps that store the missing ones, and those that delete every other stored part. */
export async function planBundle(client: KubeClient, component: Component, parts: readonly BundlePart[]) {
  const namespace = NAMESPACES[component]
  const path = `/api/v1/namespaces/${namespace}/configmaps?${selectorOf(component)}`
  const found = await client.list(path, (map) => map as KubeObject)
  const store: ClusterStep[] = []
  const places = parts.map((part): StoredPart => {
    const holder = found.find((map) => holds(map, part))
    const name = holder?.metadata.name ?? newName(part)
    if (!holder) store.push(storeStep(client, component, name, part))
    return { name, digest: part.digest }
  })
  const prune = found
    .filter(({ metadata }) => !places.some(({ name }) => name === metadata.name))
    .map(({ metadata: { name = '', uid } }) =>
      plainStep(`delete the ConfigMap ${namespace}/${name}`, () =>
        deleteObject(client, configMapPath(namespace, name), uid),
      ),
    )
  return { places, store, prune }
}
