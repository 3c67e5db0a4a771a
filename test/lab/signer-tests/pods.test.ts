import { X509Certificate } from 'node:crypto'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { kubectl, restartKubelet } from '../kubernetes.js'
import {
  caller,
  feed,
  install,
  kubeconfigOf,
  namespaceAdmin,
  podsOf,
  provideVolume,
  read,
  readyPods,
} from './deployments.js'

// Each test starts where the one before ended.
const [OWN, TENANT] = ['certlet-system', 'tenant-a']
const POLICY = '--allow-cidr 10.99.0.0/16'
const TOKEN = 'a-token-for-the-metrics'
const KUBELET = '/var/lib/kubelet'
const nodes = [host(1), host(2)]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
let installer: string[]

const ca = () => certlet.read('pki/kubelet-ca.crt')
const callerOf = ({ metadata, spec, status }) => {
  const name = `certlet-${metadata.labels['app.kubernetes.io/component']}.${metadata.namespace}.svc`
  return caller(status.hostIP, spec.containers[0].ports[0].containerPort, name, ca())
}
const inEnrollment = (...command) => feed('', ...installer, 'exec', 'deploy/certlet-enrollment', '--', ...command)

/** The kubelet then has no serving certificate until someone answers its CSR. */
async function askForCertificate(node) {
  await node.sh(`systemctl stop kubelet; rm -f ${KUBELET}/pki/kubelet-server-*
    sed -i '/^serverTLSBootstrap:/d' ${KUBELET}/config.yaml; echo 'serverTLSBootstrap: true' >>${KUBELET}/config.yaml`)
  await restartKubelet(node)
  expect(await node.served()).toBeUndefined()
}

async function expectSigned(node) {
  const served = await eventually(() => node.served(), `${node.name} to serve a certificate`, 120_000)
  expect(served.verify(new X509Certificate(ca()).publicKey)).toBe(true)
  expect(served.checkIP(node.address)).toBe(node.address)
}

async function removeSigner(namespace) {
  await kubectl('delete', '-n', namespace, 'deployment/certlet-signer', '--ignore-not-found')
  await eventually(async () => (await podsOf(namespace, 'signer')).length === 0, 'the signers to end')
}

beforeAll(async () => {
  const image = execa(fileURLToPath(new URL('../image', import.meta.url)))
  await kubectl('create', 'namespace', OWN)
  const volumes = [provideVolume(OWN, nodes[0]), provideVolume(TENANT, nodes[1])]
  ;[installer] = await Promise.all([namespaceAdmin(TENANT), image, certlet.ok('pki init'), ...volumes])
}, 600_000)

afterEach(async ({ task }) => {
  if (task.result?.state !== 'fail') return
  console.error(await kubectl('get', 'pods', '--all-namespaces', '--output=wide'))
  for (const node of nodes) console.error(await node.sh('tail -v -n 20 /var/log/pods/*certlet*/*/*.log 2>&1 || :'))
})

afterAll(async () => {
  const owned = 'deployments,leases,secrets,persistentvolumeclaims'
  await Promise.all([OWN, TENANT].map((name) => kubectl('delete', '-n', name, owned, '--all', '--wait=false')))
  await kubectl('delete', 'persistentvolumes', OWN, TENANT, '--wait=false')
  await Promise.all([OWN, TENANT].map(removeSigner))
  const plainFiles = async (node) => {
    await node.sh(`sed -i '/^serverTLSBootstrap:/d' ${KUBELET}/config.yaml; rm -f ${KUBELET}/pki/kubelet-server-*`)
    await restartKubelet(node)
  }
  await Promise.all(nodes.map(plainFiles))
}, 600_000)

test('the enrollment service waits for its folder, and then answers, in both overlays', async () => {
  const folder = (await execa('tar', ['-c', 'certlet.yaml', 'pki', 'state'], { cwd: certlet.dir, encoding: 'buffer' }))
    .stdout
  const run = async (namespace, overlay, port, login) => {
    await install(certlet, `--service enrollment --overlay ${overlay}`, port, ...login)
    const waiting = async () =>
      (await podsOf(namespace, 'enrollment'))[0]?.status.initContainerStatuses[0].state.running
    await eventually(waiting, 'the pod to wait for its folder', 120_000)
    const unpack = ['sh', '-c', 'rm -rf new && mkdir new && tar -xC new && mv new cluster']
    await feed(folder, ...login, 'exec', '-i', 'deploy/certlet-enrollment', '-c', 'wait-for-folder', '--', ...unpack)
    const call = callerOf((await readyPods(namespace, 'enrollment', 1))[0])
    expect([await call('/readyz'), await call('/metrics'), await call('/configz')]).toEqual([200, 401, 401])
  }
  await Promise.all([run(OWN, 'default', 8445, [`--namespace=${OWN}`]), run(TENANT, 'isolated', 8446, installer)])
  expect((await inEnrollment('certlet', 'token', 'create', 'worker-4')).stdout).toMatch(/^\S{20,}$/)
})

// Before the kubelets are restarted, which can cut a container's start short.
test('the enrollment service that was killed is back, with its records', async () => {
  // Stopped, it cannot give up its lock before it is killed.
  const killedPod = (await podsOf(TENANT, 'enrollment'))[0].metadata.name
  await nodes[1].sh(`kill -STOP "$(ss -Hltnp sport 8446 | sed 's/.*pid=\\([0-9]*\\).*/\\1/')"`)
  await kubectl(...installer, 'delete', 'pod', killedPod, '--grace-period=1')
  const [{ metadata, status }] = await readyPods(TENANT, 'enrollment', 1)
  const [{ restartCount, lastState }] = status.containerStatuses
  expect([metadata.name === killedPod, restartCount, lastState]).toEqual([false, 0, {}])
  const { stdout, stderr } = await inEnrollment('certlet', 'token', 'list')
  expect([stdout, stderr]).toEqual([expect.stringContaining('worker-4'), ''])
  expect((await inEnrollment('tar', '-cC', '/var/lib/certlet', 'cluster')).stdout).toContain('name: worker-4')
})

test('the default signer starts while no kubelet has a certificate, and signs from the pushed Secret', async () => {
  await Promise.all([
    ...nodes.map(askForCertificate),
    certlet.ok(`pki push --kubeconfig ${process.env.KUBECONFIG} --namespace ${OWN}`),
  ])
  await install(certlet, POLICY, 8443)
  await Promise.all(nodes.map(expectSigned))
  const pods = await readyPods(OWN, 'signer', 2)
  expect(pods.map(({ spec }) => spec.nodeName).sort()).toEqual(['n1', 'n2'])

  const call = callerOf(pods[0])
  const token = await kubectl('create', 'token', 'default', '-n', OWN)
  expect([await call('/metrics'), await call('/metrics', token)]).toEqual([401, 403])
  const reader = ['--clusterrole=certlet-metrics-reader', `--serviceaccount=${TENANT}:default`]
  await kubectl('create', 'clusterrolebinding', 'certlet-metrics-reader', ...reader)
  const admitted = await kubectl('create', 'token', 'default', '-n', TENANT)
  await eventually(async () => (await call('/metrics', admitted)) === 200, 'the reader to be let in')
  expect(await call('/configz', admitted)).toBe(403)
  await kubectl('delete', 'clusterrolebinding', 'certlet-metrics-reader')
})

test("deleting the signer's manifests leaves the CA's Secret and the enrollment service's volume", async () => {
  await feed((await certlet.run('manifests')).stdout, 'delete', '--wait=false', '--filename=-')
  const { items } = await read('-n', OWN, `namespace/${OWN}`, 'secret/certlet-ca', 'pvc/certlet-enrollment')
  expect(items.map(({ metadata }) => metadata.deletionTimestamp)).toEqual([undefined, undefined, undefined])
  await removeSigner(OWN)
})

test("the isolated signer is installed with one namespace's rights, and signs through the tenant's kubeconfig", async () => {
  const rights = await certlet.run('manifests --overlay isolated --tenant-rbac')
  await expect(feed(rights.stdout, ...installer.slice(0, 1), 'apply', '--filename=-')).rejects.toThrow('Forbidden')
  await feed(rights.stdout, 'apply', '--filename=-')
  const tenant = `--from-file=kubeconfig=${await kubeconfigOf('certlet-signer')}`
  await Promise.all([
    kubectl(...installer, 'create', 'secret', 'generic', 'certlet-tenant', tenant),
    certlet.ok(`pki push --namespace ${TENANT} ${installer[0].replace('--', '--infra-')}`),
    askForCertificate(nodes[1]),
  ])
  await install(certlet, `--overlay isolated ${POLICY}`, 8444, ...installer)
  await expectSigned(nodes[1])
  await expect(kubectl('get', 'csr', `--as=system:serviceaccount:${TENANT}:certlet-signer`)).rejects.toThrow(
    'Forbidden',
  )

  // This overlay keeps off control planes, and the one worker has its port only once.
  const pods = await readyPods(TENANT, 'signer', 1)
  const { holderIdentity } = (await read('lease/certlet-signer', '-n', TENANT)).spec
  expect(holderIdentity).toBeTruthy()
  const call = callerOf(pods[0])
  const answers = (token?) => Promise.all(['/healthz', '/metrics', '/configz'].map((path) => call(path, token)))
  expect(await answers()).toEqual([200, 401, 401])
  expect(await answers(TOKEN)).toEqual([200, 403, 403])
  await kubectl(...installer, 'create', 'secret', 'generic', 'certlet-metrics-token', `--from-literal=token=${TOKEN}`)
  // A change to the pod makes the kubelet look at its volumes now, not within a minute or two.
  const nudge = () => kubectl(...installer, 'annotate', 'pod', pods[0].metadata.name, '--overwrite', `at=${Date.now()}`)
  await eventually(async () => (await nudge()) && (await call('/metrics', TOKEN)) === 200, 'the token', 150_000)
  expect([await answers(TOKEN), await answers()]).toEqual([
    [200, 200, 200],
    [200, 401, 401],
  ])
})
