import { decodeLeniently } from '../text.js'
import { at, listAt, textAt } from './json.js'

export interface Metadata {
  name?: string
  namespace?: string
  uid?: string
  resourceVersion?: string
  generation?: number
  labels?: Record<string, string>
  annotations?: Record<string, string>
}

/** Only the fields that certlet uses are named. An edit preserves the others. */
export interface KubeObject {
  apiVersion?: string
  kind?: string
  metadata: Metadata
}

export interface ConfigMap extends KubeObject {
  data?: Record<string, string>
}

/** The values of `data` are base64. */
export interface Secret extends KubeObject {
  type?: string
  data?: Record<string, string>
}

/** Gets a copy of an object, which it may change, and returns the desired object. Undefined means no object. */
export type Edit<T> = (current: T | undefined) => T | undefined

export const KUBE_SYSTEM = 'kube-system'

export const configMapPath = (namespace: string, name: string) => `/api/v1/namespaces/${namespace}/configmaps/${name}`
export const secretsPath = (namespace: string) => `/api/v1/namespaces/${namespace}/secrets`
export const leasePath = (namespace: string, name: string) =>
  `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${name}`

/** Empty if there is no such key. */
export const secretText = (secret: Secret | undefined, key: string): string =>
  decodeLeniently(Buffer.from(secret?.data?.[key] ?? '', 'base64'))

export function newConfigMap(namespace: string, name: string): ConfigMap {
  return { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name, namespace } }
}

/** Undefined removes the annotation. */
export function annotate(metadata: Metadata, key: string, value: string | undefined): void {
  const { [key]: _, ...others } = metadata.annotations ?? {}
  metadata.annotations = value === undefined ? others : { ...others, [key]: value }
  if (Object.keys(metadata.annotations).length === 0) delete metadata.annotations
}

/** The tool that would revert an edit of this object, judged by its labels, annotations and managers. */
export function managerOf({ metadata }: KubeObject): string | undefined {
  const marks = { ...metadata.labels, ...metadata.annotations }
  const writers = listAt(metadata, 'managedFields').map((entry) => textAt(entry, 'manager'))
  const marked = (...keys: string[]): boolean => keys.some((key) => key in marks)
  // These two come first, as both also install Helm charts.
  if (marked('argocd.argoproj.io/tracking-id', 'argocd.argoproj.io/instance')) return 'Argo CD'
  if (writers.some((writer) => writer?.startsWith('argocd-'))) return 'Argo CD'
  if (marked('kustomize.toolkit.fluxcd.io/name', 'helm.toolkit.fluxcd.io/name')) return 'Flux'
  if (marked('meta.helm.sh/release-name') || marks['app.kubernetes.io/managed-by'] === 'Helm') return 'Helm'
  if (marks['addonmanager.kubernetes.io/mode'] === 'Reconcile') return 'the addon manager'
  const owner = listAt(metadata, 'ownerReferences').find((each) => at(each, 'controller') === true)
  return owner === undefined ? undefined : 'an operator'
}
