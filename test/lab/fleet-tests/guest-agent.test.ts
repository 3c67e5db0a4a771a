import { X509Certificate } from 'node:crypto'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { initialised } from '../../support/cli.js'
import { kubeVirt } from '../../support/kubevirt.js'
import { eventually, hostPool } from '../hosts.js'

const nextHost = hostPool(50, 52)
// On a link that leads nowhere.
const OWN_ADDRESS = '192.168.77.5'
const PKI = '/var/lib/kubelet/pki'

/** A host with no sshd and no way in, and with the real agent, whose PATH leads nowhere. */
async function guest() {
  const node = nextHost()
  const socket = join(process.env.LAB, 'hosts', node.name, 'qga')
  const startAgent = async (flags = '') => {
    await node.sh(`rm -f ${socket}
      setsid env -i PATH=/nowhere /usr/sbin/qemu-ga -m unix-listen -p ${socket} -t /run -f /run/qga.pid ${flags} \
        </dev/null >>/var/log/qga.log 2>&1 &
      echo $! >/run/qga.pid`)
    await eventually(async () => (await node.sh(`ss -Hlx src ${socket}`)) !== '', 'the agent to listen')
  }
  const stopAgent = async () => {
    await node.sh('kill "$(cat /run/qga.pid)"')
    await eventually(async () => (await node.sh(`ss -Hlx src ${socket}`)) === '', 'the agent to end')
  }
  await node.sh(`kill "$(cat /run/sshd.pid)"
    ip link set eth0 down
    ip link add eth1 up type veth peer name eth2
    ip link set eth2 up
    ip addr add ${OWN_ADDRESS}/24 dev eth1`)
  await startAgent()
  const served = async () =>
    new X509Certificate(await node.sh('openssl s_client -connect 127.0.0.1:10250 </dev/null 2>/dev/null'))
  await eventually(served, 'the kubelet to listen')
  const has = async (file) => (await node.sh(`[ ! -e ${PKI}/${file} ] || echo yes`)) === 'yes'
  return { ...node, socket, served, has, startAgent, stopAgent }
}

async function expectTrusted(certlet, node) {
  const ca = join(certlet.dir, 'pki/kubelet-ca.crt')
  await node.sh(`openssl s_client -connect 127.0.0.1:10250 -CAfile ${ca} -verify_return_error \
    -verify_hostname ${node.name} -verify_ip ${OWN_ADDRESS} </dev/null`)
}

const outcome = ({ nodes: [{ outcome }] }) => outcome

test('the main job runs through the real guest agent, with no way to the guest by network', async () => {
  const node = await guest()
  const certlet = await initialised()
  const original = await node.served()
  const bootstrap = `node bootstrap ${node.name} --via qga --target ${node.socket} --role control-plane`
  expect(outcome(await certlet.ok(bootstrap))).toBe('rotated')
  await expectTrusted(certlet, node)
  const first = await node.served()
  expect(first.subjectAltName).toBe(
    `DNS:${node.name}, DNS:localhost, IP Address:127.0.0.1, IP Address:0:0:0:0:0:0:0:1, IP Address:${OWN_ADDRESS}`,
  )
  expect(await node.sh(`cat ${PKI}/kubelet-ca.key`)).toBe(certlet.read('pki/kubelet-ca.key').trim())

  expect(outcome(await certlet.ok('certs rotate'))).toBe('rotated')
  expect((await node.served()).serialNumber).not.toBe(first.serialNumber)
  expect((await certlet.ok('certs status')).nodes[0].status).toBe('ok')
  await certlet.ok(`certs rollback ${node.name}`)
  expect((await node.served()).serialNumber).toBe(first.serialNumber)

  await node.stopAgent()
  expect((await certlet.json('certs status')).nodes[0].status).toBe('unreachable')
  await node.startAgent('-b guest-exec')
  expect((await certlet.json('certs rotate')).nodes[0].error.code).toBe('guest-exec-blocked')
  await node.stopAgent()
  await node.startAgent()

  // A CA key that came by a private way is neither sent again nor taken back.
  const infra = kubeVirt(node.socket)
  await certlet.ok(`node edit ${node.name} --via kubevirt --target ${infra.target}`)
  const kept = await certlet.ok(`certs rotate --if-needed --infra-kubeconfig ${infra.kubeconfig}`, { PATH: infra.PATH })
  expect(kept.stderr).not.toContain('CA key')
  expect(await node.has('kubelet-ca.key')).toBe(true)
  expect(ClusterFolder.open(certlet.dir).state.get(node.name).holdsCaKey).toBe(true)
  await certlet.ok(`node edit ${node.name} --via qga --target ${node.socket}`)

  await certlet.ok(`node remove ${node.name} --restore`)
  expect((await node.served()).fingerprint256).toBe(original.fingerprint256)
  expect(await node.has('kubelet-ca.key')).toBe(false)
})

test('a commit keeps other runs out, and finishes when the agent is killed', async () => {
  const node = await guest()
  const certlet = await initialised()
  const restart = 'touch /run/restarting; until [ -e /run/go ]; do sleep 0.1; done; systemctl restart kubelet'
  await node.sh('touch /run/go')
  await certlet.ok([
    'node',
    'bootstrap',
    node.name,
    '--via=qga',
    `--target=${node.socket}`,
    '--restart-command',
    restart,
  ])
  const first = await node.served()
  await node.sh('rm /run/go /run/restarting')

  const rotation = certlet.json('certs rotate --timeout 2m')
  await eventually(async () => (await node.sh('ls /run/restarting')) !== '', 'the commit to begin')
  expect((await certlet.json('certs status --timeout 1s')).nodes[0].status).toBe('unreachable')
  await node.stopAgent()
  expect((await rotation).nodes[0].error.code).toBe('connection-lost')
  await node.sh('touch /run/go')
  await eventually(async () => (await node.served()).serialNumber !== first.serialNumber, 'the new certificate')
  await node.startAgent()
  await expectTrusted(certlet, node)
  await eventually(
    async () => (await node.sh(`ls ${PKI}/certlet`)).split('\n').every((name) => name !== 'lock'),
    'the end',
  )
  expect((await certlet.ok('certs status')).nodes[0].status).toBe('ok')
})

test("KubeVirt's stand-ins drive the real agent, and no key passes through them", async () => {
  const node = await guest()
  const infra = kubeVirt(node.socket, { tools: ['virsh'], context: 'infra', longestPauseMs: 100 })
  const env = { PATH: infra.PATH, CERTLET_INFRA_KUBECONFIG: infra.kubeconfig, CERTLET_INFRA_CONTEXT: 'infra' }
  const certlet = await initialised({ env })
  const original = await node.served()
  const bootstrap = `node bootstrap ${node.name} --via kubevirt --target ${infra.target} --role control-plane`

  await node.sh('mv /usr/bin/openssl /usr/bin/openssl.away')
  expect((await certlet.json(bootstrap)).nodes[0].error.code).toBe('no-private-input')
  expect(await node.sh(`ls ${PKI}`)).toBe('kubelet.crt\nkubelet.key')
  await node.sh('mv /usr/bin/openssl.away /usr/bin/openssl')

  expect((await certlet.ok(bootstrap)).stderr).toContain('the CA key was not sent')
  await expectTrusted(certlet, node)
  expect([await node.has('kubelet-ca.crt'), await node.has('kubelet-ca.key')]).toEqual([true, false])
  expect(ClusterFolder.open(certlet.dir).state.get(node.name).holdsCaKey).toBeUndefined()
  const first = await node.served()

  infra.set({ tools: ['virt-probe'] })
  expect(outcome(await certlet.ok('certs rotate'))).toBe('rotated')
  expect((await node.served()).serialNumber).not.toBe(first.serialNumber)
  expect((await certlet.ok('certs status')).nodes[0].status).toBe('ok')
  await certlet.ok(`certs rollback ${node.name}`)
  expect((await node.served()).serialNumber).toBe(first.serialNumber)
  await certlet.ok(`node remove ${node.name} --restore`)
  expect((await node.served()).fingerprint256).toBe(original.fingerprint256)

  expect(infra.exposed()).toContain('BEGIN CERTIFICATE')
  expect(infra.exposed()).not.toContain('PRIVATE KEY-----')
})
