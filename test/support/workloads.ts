// What the stand-in API server lacks for `setup`'s Deployments: a controller, and the discovery of resources.
import { nodeObject } from './api-server.js'

const CONTROL_PLANE = { 'node-role.kubernetes.io/control-plane': '' }
const discovery = (...names) => ({
  body: { resources: names.map((name) => ({ name, namespaced: true, verbs: ['list', 'delete'] })) },
})
const DISCOVERY = {
  '/apis': { body: { groups: [{ preferredVersion: { groupVersion: 'apps/v1' } }] } },
  '/api/v1': discovery('configmaps', 'secrets', 'pods', 'events'),
  '/apis/apps/v1': discovery('deployments'),
}

export function readyControlPlane(name, spec = {}) {
  const { metadata, status } = nodeObject(name, {}, CONTROL_PLANE)
  return { metadata, spec, status: { ...status, conditions: [{ type: 'Ready', status: 'True' }] } }
}

/**
 * For `api.intercept`. A Deployment is ready as soon as it is written, unless `failure` gives its pod a container status.
 * Deleting a namespace deletes what is in it.
 */
export function runWorkloads(api, { method, path, body }, failure = undefined) {
  if (body?.kind === 'Deployment' && failure) {
    const { namespace, name } = body.metadata
    const metadata = { ...body.spec.template.metadata, namespace, name }
    const pod = { metadata, spec: { nodeName: 'cp-1' }, status: { containerStatuses: [failure] } }
    body.status = {}
    // The pod fails only after certlet has first looked for pods that failed earlier.
    api.failingPod = { path: `/api/v1/namespaces/${namespace}/pods/${name}`, pod }
  } else if (body?.kind === 'Deployment') {
    const { replicas } = body.spec
    body.status = { replicas, updatedReplicas: replicas, availableReplicas: replicas }
  } else if (api.failingPod && /\/deployments\/./.test(path)) {
    api.objects[api.failingPod.path] = api.failingPod.pod
    api.failingPod = undefined
  } else if (method === 'DELETE' && /^\/api\/v1\/namespaces\/[^/]+$/.test(path)) {
    for (const key of Object.keys(api.objects))
      if (key.includes(`${path.slice('/api/v1'.length)}/`)) delete api.objects[key]
  }
  return DISCOVERY[path]
}
