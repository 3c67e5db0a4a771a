export const RESOLUTION = '--metric-resolution=10ms'
export const INSECURE = '--kubelet-insecure-tls'

/** A Deployment in the manner of metrics-server's, behind a sidecar that has its name too. */
export function metricsServer({ namespace = 'kube-system', labels = {}, annotations = undefined, ...container } = {}) {
  const own = { 'k8s-app': 'metrics-server' }
  const containers = [
    { name: 'metrics-server-nanny', image: 'lab.invalid/addon-resizer:1', args: ['--container=metrics-server'] },
    {
      name: 'metrics-server',
      image: 'lab.invalid/metrics-server/metrics-server:v0.8.0',
      imagePullPolicy: 'Never',
      args: ['--cert-dir=/tmp', INSECURE, RESOLUTION],
      volumeMounts: [{ name: 'scratch', mountPath: '/tmp' }],
      ...container,
    },
  ]
  const template = { metadata: { labels: own }, spec: { containers, volumes: [{ name: 'scratch', emptyDir: {} }] } }
  const metadata = { name: 'metrics-server', namespace, labels: { ...own, ...labels }, annotations }
  const spec = { selector: { matchLabels: own }, template }
  return JSON.parse(JSON.stringify({ apiVersion: 'apps/v1', kind: 'Deployment', metadata, spec }))
}

export const serverIn = (deployment) => deployment.spec.template.spec.containers.at(-1)

/** It rolls out at once, and has a newer sample of every Node at each request. */
export function runMetricsServer(api, server) {
  const status = { replicas: 1, updatedReplicas: 1, availableReplicas: 1 }
  api.objects['/apis/apps/v1/namespaces/kube-system/deployments/metrics-server'] = { ...server, status }
  let clock = 0
  const sample = ({ metadata }) => ({ metadata, timestamp: new Date(++clock * 1000) })
  const { intercept } = api
  api.intercept = (request) =>
    request.path.includes('metrics.k8s.io/') ? { body: { items: api.nodes.map(sample) } } : intercept(request)
}
