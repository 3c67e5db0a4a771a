import * as z from 'zod/mini'
import { sha256Hex } from '../../../lib/digest.js'
import { tryOr } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { ignoreForbiddenOrMissing } from '../../../lib/kube/failures.js'
import { textAt } from '../../../lib/kube/json.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, managerOf, newConfigMap } from '../../../lib/kube/object.js'
import { type ClusterPlan, nothing, planEdit } from '../../../lib/kube/plan.js'
import { decodePem } from '../../../lib/x509/pem.js'
import { readCas } from '../cluster-ca.js'
import { BEFORE_ANNOTATION, readBefore, writeBefore } from './before-annotation.js'

export const BUNDLE_CONFIGMAP = 'kubelet-ca'
export const BUNDLE_KEY = 'kubelet-ca.crt'

const Before = z.object({ created: z.boolean(), bundle: z.optional(z.string()) })

/** Ignores the order of the certificates, which means nothing to a client and must not restart one. */
export function bundleDigest(pem: string): string {
  const certificates = new Set(decodePem('CERTIFICATE', pem).map((der) => der.toString('base64')))
  return `sha256:${sha256Hex([...certificates].sort().join('\n'))}`
}

export const readPublishedBundle = (client: KubeClient) => readCas(client, BUNDLE_CONFIGMAP, BUNDLE_KEY)

export async function isPublished(client: KubeClient, namespace: string, bundlePem: string): Promise<boolean> {
  return holds(await client.find<ConfigMap>(configMapPath(namespace, BUNDLE_CONFIGMAP)), bundlePem)
}

function holds(map: ConfigMap | undefined, bundlePem: string): boolean {
  return tryOr(false, () => bundleDigest(map?.data?.[BUNDLE_KEY] ?? '') === bundleDigest(bundlePem))
}

/** kube-system, `extra`, and every namespace whose copy of the ConfigMap has certlet's annotation. */
export async function bundleNamespaces(client: KubeClient, extra: string | undefined): Promise<string[]> {
  const annotatedNamespace = (item: unknown) =>
    textAt(item, 'metadata', 'annotations', BEFORE_ANNOTATION) && textAt(item, 'metadata', 'namespace')
  const copies = await client
    .list(`/api/v1/configmaps?fieldSelector=metadata.name%3D${BUNDLE_CONFIGMAP}`, annotatedNamespace)
    .catch(ignoreForbiddenOrMissing)
  return [...new Set([KUBE_SYSTEM, extra ?? KUBE_SYSTEM, ...(copies ?? [])])]
}

export async function planPublish(client: KubeClient, namespace: string, bundlePem: string): Promise<ClusterPlan> {
  const path = configMapPath(namespace, BUNDLE_CONFIGMAP)
  const name = `the ConfigMap ${namespace}/${BUNDLE_CONFIGMAP}`
  const current = await client.find<ConfigMap>(path)
  const manager = current && managerOf(current)
  if (manager) {
    if (holds(current, bundlePem)) return nothing()
    return nothing(`${name} is managed by ${manager}. Give it this as ${BUNDLE_KEY}:\n${bundlePem.trimEnd()}`)
  }
  const edit = (found: ConfigMap | undefined): ConfigMap => {
    const map = found ?? newConfigMap(namespace, BUNDLE_CONFIGMAP)
    const bundle = map.data?.[BUNDLE_KEY]
    if (bundle === bundlePem) return map
    if (!readBefore(map, Before)) writeBefore(map, { created: !found, bundle })
    return { ...map, data: { ...map.data, [BUNDLE_KEY]: bundlePem } }
  }
  return planEdit(client, { title: `publish the bundle in ${name}`, path, current, edit })
}

export async function planUnpublish(client: KubeClient, namespace: string): Promise<ClusterPlan> {
  const path = configMapPath(namespace, BUNDLE_CONFIGMAP)
  const edit = (map: ConfigMap | undefined): ConfigMap | undefined => {
    const before = map && !managerOf(map) && readBefore(map, Before)
    if (!map || !before) return map
    const { [BUNDLE_KEY]: _, ...others } = map.data ?? {}
    if (before.created && Object.keys(others).length === 0 && !('binaryData' in map)) return undefined
    writeBefore(map, undefined)
    return { ...map, data: before.bundle === undefined ? others : { ...others, [BUNDLE_KEY]: before.bundle } }
  }
  const title = `take the bundle out of the ConfigMap ${namespace}/${BUNDLE_CONFIGMAP}`
  return planEdit(client, { title, path, current: await client.find<ConfigMap>(path), edit })
}
