// The objects that `setup` wants. They are those of `certlet manifests`, on a stock image and on control planes only.

import { shortDigest } from '../../../lib/digest.js'
import { readTemplate } from '../../../lib/templates.js'
import { makeManifests } from '../../manifests/index.js'
import type { StoredPart } from './bundle.js'
import type { Manifest } from './kinds.js'
import { type Component, labelsOf, NAMESPACES, nameOf } from './names.js'
import { ON_CONTROL_PLANES, type Toleration } from './placement.js'
import { renewerRights } from './renewer-rights.js'

/** On the pods, to tell those of this version from earlier ones. */
export const REVISION = 'certlet.io/revision'

const PARTS = '/bundle'
/** Not an emptyDir, because `kubectl drain` refuses to evict a pod that has one. */
const UNPACKED = '/dev/shm/certlet'
const POD_SECURITY: Record<Component, string> = { signer: 'restricted', renewer: 'privileged' }
/** The renewer finishes the node that it is changing. */
const GRACE_SECONDS: Record<Component, number> = { signer: 30, renewer: 180 }

export interface PodSettings {
  image: string
  /** More flags for `certlet serve`. */
  flags: readonly string[]
  parts: readonly StoredPart[]
  tolerations: readonly Toleration[]
}

export interface Deployment extends Manifest {
  spec: {
    replicas: number
    template: {
      metadata: { labels: Record<string, string>; annotations?: Record<string, string> }
      spec: { containers: [{ image: string; args: string[] }] }
    }
  }
}

const isDeployment = (object: Manifest): object is Deployment => object.kind === 'Deployment'

export function namespaceObject(component: Component): Manifest {
  const labels = { ...labelsOf(component), 'pod-security.kubernetes.io/enforce': POD_SECURITY[component] }
  return { apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACES[component], labels } }
}

function signerTemplates(): Manifest[] {
  const objects = makeManifests({ overlay: 'default', service: 'signer' }).objects as Manifest[]
  // With both replicas on the only control plane, a disruption budget would block its drain for ever.
  return objects.filter(({ kind }) => kind !== 'PodDisruptionBudget')
}

/** The renewer runs and serves its metrics as the signer does, with rights of its own. */
function renewerTemplates(): Manifest[] {
  const isShared = ({ kind, metadata }: Manifest): boolean =>
    !kind.includes('Role') || metadata.name === 'certlet-signer-reviews'
  const text = JSON.stringify(signerTemplates().filter(isShared))
  const renamed: Manifest[] = JSON.parse(
    text.replaceAll('signer', 'renewer').replaceAll(NAMESPACES.signer, NAMESPACES.renewer),
  )
  for (const { spec } of renamed.filter(isDeployment)) {
    const [container] = spec.template.spec.containers
    container.args = container.args.filter((argument) => !argument.startsWith('--ca-secret'))
  }
  return [...renewerRights(), ...renamed]
}

/** A component's objects, without its namespace and its bundle. `runOnStockImage` completes the Deployment. */
export function componentObjects(component: Component): { deployment: Deployment; others: Manifest[] } {
  const objects = (component === 'signer' ? signerTemplates() : renewerTemplates()).map((object) => ({
    ...object,
    metadata: { ...object.metadata, labels: labelsOf(component) },
  })) as Manifest[]
  const deployment = objects.find(isDeployment)
  if (!deployment) throw new Error(`the templates have no Deployment ${nameOf(component)}`)
  return { deployment, others: objects.filter((object) => object !== deployment) }
}

export function runOnStockImage(template: Deployment, component: Component, settings: PodSettings): Deployment {
  const { image, flags, parts, tolerations } = settings
  const deployment = structuredClone(template)
  const pod = deployment.spec.template
  const [container] = pod.spec.containers
  const digests = parts.map(({ digest }) => digest).join(',')
  const sources = parts.map(({ name, digest }) => ({ configMap: { name, items: [{ key: digest, path: digest }] } }))
  const start = readTemplate('pod/start-service.js')
  Object.assign(container, {
    image,
    command: ['node', '--input-type=module', '--eval', start, '--', PARTS, UNPACKED, digests],
    args: [...container.args, ...flags],
    volumeMounts: [{ name: 'bundle', mountPath: PARTS, readOnly: true }],
  })
  Object.assign(pod.spec, {
    affinity: ON_CONTROL_PLANES,
    tolerations,
    terminationGracePeriodSeconds: GRACE_SECONDS[component],
    volumes: [{ name: 'bundle', projected: { sources } }],
  })
  pod.metadata = { labels: labelsOf(component), annotations: { [REVISION]: shortDigest(pod.spec) } }
  // An earlier ReplicaSet could not start again, since its bundle is deleted.
  Object.assign(deployment.spec, { revisionHistoryLimit: 0 })
  return deployment
}
