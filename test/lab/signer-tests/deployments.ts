import { once } from 'node:events'
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { get } from 'node:https'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { execa } from 'execa'
import { parse, stringify } from 'yaml'
import { scratch } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'

const POD = '/spec/template/spec'
const CONTAINER = `${POD}/containers/0`

export const read = async (...args: string[]) => JSON.parse(await kubectl('get', ...args, '--output=json'))
export const feed = (input: string | Uint8Array, ...args: string[]) =>
  execa('kubectl', args, { input, timeout: 60_000 })

/**
 * Applies what `manifests` writes, with what the lab lacks patched in: a pod network, and a proxy for the API server's
 * Service. Pods share their host's ports, so each installation has its own.
 */
export async function install(certlet, flags: string, port: number, ...login: string[]): Promise<void> {
  const folder = scratch()
  await certlet.ok(`manifests ${flags} --image lab.invalid/certlet:latest --output ${folder}`)
  const env = (name, value) => ({ op: 'add', path: `${CONTAINER}/env/-`, value: { name, value } })
  const pod = [
    { op: 'add', path: `${POD}/hostNetwork`, value: true },
    { op: 'replace', path: `${CONTAINER}/ports/0/containerPort`, value: port },
    {
      op: 'replace',
      path: `${CONTAINER}/args/${flags.includes('enrollment') ? 2 : 3}`,
      value: `--listen=0.0.0.0:${port}`,
    },
    env('KUBERNETES_SERVICE_HOST', host(1).address),
    env('KUBERNETES_SERVICE_PORT', '6443'),
  ]
  const patches = [{ target: { kind: 'Deployment' }, patch: JSON.stringify(pod) }]
  appendFileSync(join(folder, 'kustomization.yaml'), stringify({ patches }))
  await kubectl(...login, 'apply', '--kustomize', folder)
}

// Asked often, and a kubectl for each question would take more CPU than the pods do.
export async function podsOf(namespace: string, service: string) {
  const { clusters, users } = parse(readFileSync(process.env.KUBECONFIG, 'utf8'))
  const bytes = (data: string) => Buffer.from(data, 'base64')
  const [{ cluster }, { user }] = [clusters[0], users[0]]
  const url = `${cluster.server}/api/v1/namespaces/${namespace}/pods?labelSelector=app.kubernetes.io/component=${service}`
  const login = { cert: bytes(user['client-certificate-data']), key: bytes(user['client-key-data']) }
  const [answer] = await once(get(url, { ca: bytes(cluster['certificate-authority-data']), ...login }), 'response')
  return JSON.parse(await text(answer)).items
}

export function readyPods(namespace: string, service: string, count: number) {
  const ready = async () => {
    const pods = (await podsOf(namespace, service)).filter(({ metadata }) => !metadata.deletionTimestamp)
    const found = pods.filter(({ status }) => status.containerStatuses?.[0].ready)
    if (found.length >= count) return found
    throw new Error(JSON.stringify(pods.map(({ status }) => status.containerStatuses ?? status.conditions)))
  }
  return eventually(ready, `${count} ready ${service} pods in ${namespace}`, 180_000)
}

/** Makes a namespace, and returns kubectl's flags for an account whose only role is its "admin". */
export async function namespaceAdmin(namespace: string): Promise<string[]> {
  const group = 'rbac.authorization.k8s.io'
  await apply(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    {
      apiVersion: `${group}/v1`,
      kind: 'RoleBinding',
      metadata: { name: 'installer', namespace },
      roleRef: { apiGroup: group, kind: 'ClusterRole', name: 'admin' },
      subjects: [{ apiGroup: group, kind: 'User', name: 'installer' }],
    },
  )
  return [`--kubeconfig=${await kubeconfigOf('installer')}`, `--namespace=${namespace}`]
}

export async function kubeconfigOf(user: string): Promise<string> {
  const path = join(scratch(), 'kubeconfig')
  const login = `kubectl get -n kube-system configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' |
    kubeadm kubeconfig user --client-name ${user} --config /dev/stdin`
  writeFileSync(path, await host(1).sh(login))
  return path
}

/** What a storage class would do for the enrollment service's claim. The kubelet gives a local volume its fsGroup. */
export async function provideVolume(namespace: string, node): Promise<void> {
  const path = `/var/lib/volumes/${namespace}`
  await node.sh(`rm -rf ${path}; mkdir -p ${path}`)
  const here = { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [node.name] }] }
  await apply({
    apiVersion: 'v1',
    kind: 'PersistentVolume',
    metadata: { name: namespace },
    spec: {
      capacity: { storage: '1Gi' },
      accessModes: ['ReadWriteOnce'],
      claimRef: { namespace, name: 'certlet-enrollment' },
      local: { path },
      nodeAffinity: { required: { nodeSelectorTerms: [here] } },
    },
  })
}

/** A client that trusts `ca` alone, and knows the service by `servername`. */
export function caller(address: string, port: number, servername: string, ca: string) {
  return (path: string, token?: string): Promise<number | undefined> =>
    new Promise((resolve, reject) => {
      const headers = token ? { authorization: `Bearer ${token}` } : {}
      get({ host: address, port, path, servername, ca, headers, agent: false }, (answer) => {
        resolve(answer.resume().statusCode)
      }).on('error', reject)
    })
}
