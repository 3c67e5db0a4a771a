// Gives a sandbox's API server what a cluster in use has: pods, Nodes of their real size, and lists in pages.
import { createHash } from 'node:crypto'

export const PODS_PER_NODE = 30
const IMAGES_PER_NODE = 50
const VARIABLES_PER_POD = 25
const digest = (text) => createHash('sha256').update(text).digest('hex')
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))

/** About 6 kB, as the pod of a Deployment is with its managed fields. */
function podOf(nodeName, index, startedAt) {
  const name = `app-${index}-${nodeName}`
  const env = times(VARIABLES_PER_POD, (n) => ({ name: `SETTING_${n}`, value: digest(`${index} ${n}`) }))
  const fieldsV1 = Object.fromEntries(env.map(({ name }) => [`k:{"name":"${name}"}`, { 'f:name': {}, 'f:value': {} }]))
  const managedFields = times(2, (n) => ({ manager: `manager-${n}`, fieldsV1 }))
  return {
    metadata: { name, namespace: `team-${index}`, uid: digest(name), managedFields },
    spec: {
      nodeName,
      containers: [{ name: 'app', env, volumeMounts: [{ name: 'api-access' }] }],
      volumes: [{ name: 'api-access', projected: { sources: [{ configMap: { name: 'kube-root-ca.crt' } }] } }],
    },
    status: {
      phase: 'Running',
      startTime: startedAt,
      conditions: [{ type: 'Ready', status: 'True', lastTransitionTime: startedAt }],
      containerStatuses: [{ name: 'app', containerID: digest(`${name} app`), state: { running: { startedAt } } }],
    },
  }
}

const images = times(IMAGES_PER_NODE, (n) => ({
  names: [`registry.example.com/app-${n}@sha256:${digest(`${n}`)}`, `registry.example.com/app-${n}:1.0`],
  sizeBytes: 50_000_000,
}))

/** Nothing listens at a sandbox Node's own address, and doctor dials a Node's first one. */
function withImagesOnLoopback({ metadata, status }) {
  const addresses = [{ type: 'InternalIP', address: '127.0.0.1' }, ...status.addresses]
  return { metadata, status: { ...status, addresses, images } }
}

function page(items, query) {
  const start = Number(query.get('continue') ?? 0)
  const end = start + Number(query.get('limit') ?? items.length)
  return [200, { metadata: end < items.length ? { continue: String(end) } : {}, items: items.slice(start, end) }]
}

export function fillApi({ cluster, nodes }) {
  const startedAt = new Date(Date.now() - 86_400_000).toISOString()
  const podsOn = new Map(nodes.map(({ name }) => [name, times(PODS_PER_NODE, (n) => podOf(name, n, startedAt))]))
  const allPods = [...podsOn.values()].flat()
  for (const member of cluster.members.filter(({ controlPlane }) => controlPlane)) {
    member.controlPlane.apiServer.intercept = (request) => {
      const { path, query } = request
      if (path === '/api/v1/nodes') {
        const [, { items }] = cluster.objects.answer(request, member)
        return page(items.map(withImagesOnLoopback), query)
      }
      if (/\/(deployments|cronjobs|leases)$/.test(path)) return page([], query)
      if (path !== '/api/v1/pods') return undefined
      const [, nodeName] = /spec\.nodeName=([^,]+)/.exec(query.get('fieldSelector')) ?? []
      return page(nodeName ? podsOn.get(nodeName) : allPods, query)
    }
  }
}
