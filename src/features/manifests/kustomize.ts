// The part of kustomize that templates/kubernetes uses, so that printing needs no kubectl. A lab test compares the two.
import { posix } from 'node:path'
import { parse, parseAllDocuments } from 'yaml'
import { at, listAt, textAt } from '../../lib/kube/json.js'

export interface Manifest {
  kind: string
  metadata: { name: string; namespace?: string }
  roleRef?: { name: string }
}

interface Kustomization {
  resources?: string[]
  components?: string[]
  patches?: { target: { kind: string; name?: string }; path?: string; patch?: string }[]
  /** Supported only for objects that have no namespace. */
  namespace?: string
  /** Supported only for roles and their bindings. */
  nameSuffix?: string
  images?: { name: string; newName: string }[]
  /** Each must be a NamespaceTransformer with unsetOnly. */
  transformers?: string[]
}

interface Operation {
  op: 'add' | 'replace' | 'remove'
  path: string
  value?: unknown
}

export const KUSTOMIZATION = 'kustomization.yaml'

/** The objects of the kustomization in `folder`. A component gets the `objects` of its parent. */
export function kustomize(read: (path: string) => string, folder: string, objects: Manifest[] = []): Manifest[] {
  const within = (path: string): string => posix.join(folder, path)
  const kustomization: Kustomization = parse(read(within(KUSTOMIZATION)))
  for (const path of (kustomization.resources ?? []).map(within)) {
    objects.push(
      ...(path.endsWith('.yaml') ? parseAllDocuments(read(path)).map((one) => one.toJS()) : kustomize(read, path)),
    )
  }
  for (const path of kustomization.components ?? []) kustomize(read, within(path), objects)
  for (const { target, path = '', patch = read(within(path)) } of kustomization.patches ?? []) {
    for (const object of objects) {
      if (object.kind !== target.kind || object.metadata.name !== (target.name ?? object.metadata.name)) continue
      for (const operation of parse(patch)) applyPatch(object, operation)
    }
  }
  for (const object of objects) {
    if (kustomization.namespace !== undefined) fillNamespace(object, kustomization.namespace)
    for (const named of [object.metadata, object.roleRef]) if (named) named.name += kustomization.nameSuffix ?? ''
    for (const { name, newName } of kustomization.images ?? []) replaceImage(object, name, newName)
  }
  for (const path of kustomization.transformers ?? []) {
    const namespace = textAt(parse(read(within(path))), 'metadata', 'namespace')
    for (const object of objects) fillNamespace(object, namespace)
  }
  return objects
}

/** One step of a JSON Patch (RFC 6902). */
function applyPatch(object: Manifest, { op, path, value }: Operation): void {
  const steps = path.split('/').slice(1)
  const key = steps.pop() ?? ''
  const parent = at(object, ...steps)
  if (Array.isArray(parent)) {
    const index = key === '-' ? parent.length : Number(key)
    if (op !== 'add') parent.splice(index, 1)
    if (op !== 'remove') parent.splice(index, 0, value)
  } else if (op === 'remove') Reflect.deleteProperty(parent as object, key)
  else Reflect.set(parent as object, key, value)
}

function replaceImage(object: Manifest, name: string, image: string): void {
  const containers = ['initContainers', 'containers'].flatMap((key) => listAt(object, 'spec', 'template', 'spec', key))
  for (const each of containers) if (at(each, 'image') === name) Object.assign(each as object, { image })
}

function fillNamespace(object: Manifest, namespace: string | undefined): void {
  const accounts = listAt(object, 'subjects').filter((subject) => at(subject, 'kind') === 'ServiceAccount')
  const places = /^(Cluster|Namespace$)/.test(object.kind) ? accounts : [object.metadata, ...accounts]
  for (const place of places) if (at(place, 'namespace') === undefined) Object.assign(place as object, { namespace })
}
