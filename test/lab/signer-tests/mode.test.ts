import { X509Certificate } from 'node:crypto'
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { startSigner } from '../../support/service.js'
import { eventually, host } from '../hosts.js'
import { kubectl, kubeletLogs } from '../kubernetes.js'

// These tests take one node to the signer and back, so each starts where the one before ended.
const FLAGS = '/etc/default/kubelet'
const THEIRS = "# Ours.\nKUBELET_EXTRA_ARGS='--v=1 --node-labels=tier=mode'"
const EXTRA_SAN = 'n2.example.com'
const worker = host(2)
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })

const serial = async () => (await worker.served())?.serialNumber
const signedByCa = async () =>
  (await worker.served()).verify(new X509Certificate(certlet.read('pki/kubelet-ca.crt')).publicKey)
const managedBy = async () => (await certlet.ok('node list')).nodes[0].managedBy
const move = (to, flags = '') =>
  certlet.json(`node edit n2 --managed-by ${to} --kubeconfig ${process.env.KUBECONFIG} ${flags}`.trim())

async function serve() {
  const { logs } = await startSigner(certlet, ['--allow-cidr', '10.99.1.0/24'])
  await eventually(() => logs.some(({ event }) => event === 'leading'), 'the signer to lead')
}

async function requests() {
  const { items } = JSON.parse(await kubectl('get', 'csr', '--output=json'))
  const own = ({ spec }) => spec.signerName === 'kubernetes.io/kubelet-serving' && spec.username === 'system:node:n2'
  return items.filter(own).map(({ metadata }) => metadata.name)
}

async function forgetRequests() {
  const names = await requests()
  if (names.length > 0) await kubectl('delete', 'csr', ...names)
}

/** What an upgrade does to the kubelet's configuration, with this as the cluster's setting. */
async function upgrade(serverTLSBootstrap) {
  await setForCluster(serverTLSBootstrap)
  await worker.sh('kubeadm upgrade node phase kubelet-config; systemctl restart kubelet')
  expect((await worker.sh('cat /var/lib/kubelet/config.yaml')).includes('serverTLSBootstrap: true')).toBe(
    serverTLSBootstrap,
  )
  return eventually(serial, 'the kubelet to serve')
}

async function setForCluster(on) {
  const map = ['--namespace=kube-system', 'configmap', 'kubelet-config']
  const config = (await kubectl('get', ...map, '--output=jsonpath={.data.kubelet}')).replace(
    /\nserverTLSBootstrap.*/,
    '',
  )
  const kubelet = `${config}\n${on ? 'serverTLSBootstrap: true\n' : ''}`
  await kubectl('patch', ...map, '--patch', JSON.stringify({ data: { kubelet } }))
}

beforeAll(async () => {
  await worker.sh(`mkdir -p /etc/default; cat >${FLAGS} <<'END'\n${THEIRS}\nEND\ntouch -d yesterday ${FLAGS}`)
  await certlet.ok('pki init')
  await certlet.ok(`node bootstrap n2 --target ${worker.address} --extra-sans ${EXTRA_SAN} --replace-ca --force`)
  await forgetRequests()
})

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await kubeletLogs([worker]))
})

afterAll(async () => {
  await setForCluster(false)
  await worker.sh(`rm -f ${FLAGS} /var/lib/kubelet/pki/kubelet-server-*
    sed -i /^serverTLSBootstrap/d /var/lib/kubelet/config.yaml; systemctl restart kubelet`)
  await kubectl(
    'delete',
    '--namespace=kube-system',
    '--ignore-not-found',
    'configmap/certlet-nodes',
    'lease/certlet-signer',
  )
  await eventually(serial, 'the kubelet to serve')
})

test('with no signer the node goes back to its certificate, and the failure says why', async () => {
  const before = await serial()
  // On a slow machine the kubelet takes longer than this to ask, or to start.
  const attempt = async (seconds) => {
    const [node] = (await move('signer', `--timeout ${seconds}s`)).nodes
    return node.error?.code === 'csr-unanswered' || seconds > 20 ? node : attempt(3 * seconds)
  }
  expect(await attempt(7)).toMatchObject({
    outcome: 'rolled-back',
    managedBy: 'certlet',
    error: { code: 'csr-unanswered', hint: expect.stringContaining('serve signer') },
  })
  expect([await serial(), await worker.sh(`cat ${FLAGS}`)]).toEqual([before, THEIRS])
  await forgetRequests()
})

test('with a signer it moves after one request, and stays through an upgrade and a new CA', async () => {
  await serve()
  const restarts = await worker.restarts()
  const moved = await move('signer')
  expect(moved.nodes, moved.stderr).toMatchObject([{ outcome: 'changed', managedBy: 'signer' }])
  const served = await worker.served()
  const asked = await worker.sh('openssl x509 -in /var/lib/kubelet/pki/kubelet-server-current.pem')
  expect(served.serialNumber).toBe(new X509Certificate(asked).serialNumber)
  expect([await signedByCa(), served.checkHost(EXTRA_SAN), served.checkIP(worker.address)]).toEqual([
    true,
    EXTRA_SAN,
    worker.address,
  ])
  expect((await worker.restarts()) - restarts).toBe(1)

  expect(await upgrade(false)).toBe(served.serialNumber)
  expect((await certlet.ok('certs status n2')).nodes).toMatchObject([{ status: 'ok' }])
  expect((await certlet.ok('certs rotate n2')).nodes).toMatchObject([{ outcome: 'skipped' }])
  expect(await requests()).toHaveLength(1)

  await certlet.ok('pki rotate')
  await certlet.ok('pki rotate --finish')
  expect([await signedByCa(), await managedBy()]).toEqual([true, 'signer'])
  expect(await serial()).not.toBe(served.serialNumber)
})

test('it goes back with one restart, and stays so where the cluster says otherwise', async () => {
  const restarts = await worker.restarts()
  const moved = await move('certlet')
  expect(moved.nodes, moved.stderr).toMatchObject([{ outcome: 'rotated', managedBy: 'certlet' }])
  const installed = new X509Certificate(await worker.sh('cat /var/lib/kubelet/pki/kubelet.crt')).serialNumber
  expect([await serial(), await signedByCa(), (await worker.restarts()) - restarts]).toEqual([installed, true, 1])
  expect(await upgrade(true)).toBe(installed)
  expect((await certlet.ok('certs status n2')).nodes).toMatchObject([{ status: 'ok' }])
})
