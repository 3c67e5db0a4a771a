import { X509Certificate } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest'
import { parseAllDocuments, parseDocument } from 'yaml'
import { shellQuote } from '../../../src/lib/text.js'
import { cli, scratch } from '../../support/cli.js'
import { startEnrollment } from '../../support/service.js'
import { binary } from '../binary.js'
import { eventually, host } from '../hosts.js'
import { apiServers, apply, kubectl, kubeletLogs, verdictOn } from '../kubernetes.js'

// These tests follow one node through its life, so each starts where the one before ended.
const USER = 'certlet-enrollment'
const LISTEN = '10.99.0.1:8443'
const [first, worker, newcomer] = [host(1), host(2), host(3)]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
const limited = join(scratch(), 'enrollment.conf')

const serve = () => startEnrollment(certlet, ['--listen', LISTEN, '--client-cert', '--kubeconfig', limited])
const csrs = () => kubectl('get', 'csr', '--output=name')
const serial = async (node) => (await node.served()).serialNumber
const signingCa = () => new X509Certificate(certlet.read('pki/kubelet-ca.crt'))

/** The executable on the new host, with no Node.js on its PATH and none of the lab's settings. */
async function agent(line, input = '') {
  const command = `env -i PATH=/usr/bin:/usr/sbin CERTLET_SETTLE=0 certlet agent ${line} --json`.split(' ')
  const { exitCode, stdout, stderr } = await execa('on', [newcomer.name, ...command], { input, reject: false })
  return { exitCode, stderr, ...JSON.parse(stdout).nodes?.[0] }
}

async function enroll({ name, address }, pin) {
  const { token } = await certlet.ok(`token create ${name} --target ${address}`)
  return agent(`enroll --server https://${LISTEN} --ca-pin ${pin} --token-file - --client-cert`, token)
}

/** What the timer does, until the node has a new certificate. */
async function nextRenewal() {
  const tick = async () => {
    const result = await agent('renew')
    // On a slow machine the short-lived certificate is due on arrival, and the agent then rests for some seconds.
    if (result.error?.code === 'renewal-paused') return undefined
    return (result.exitCode !== 0 || result.outcome === 'rotated') && result
  }
  const renewal = await eventually(tick, 'a renewal', 120_000)
  expect(renewal.exitCode, renewal.stderr).toBe(0)
  expect(await serial(newcomer)).toBe(renewal.serial)
  return renewal
}

function setLifetime(lifetime) {
  const config = parseDocument(certlet.read('certlet.yaml'))
  config.set('settings', { ...config.toJS().settings, certificateLifetime: lifetime })
  writeFileSync(join(certlet.dir, 'certlet.yaml'), String(config))
}

/** A user with the roles that the manual gives, and no others. */
async function makeServiceUser() {
  const roles = readFileSync(new URL('../../../templates/rbac/enrollment.yaml', import.meta.url), 'utf8')
  await apply(...parseAllDocuments(roles).map((role) => role.toJS()))
  const login = `kubectl get -n kube-system configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' |
    kubeadm kubeconfig user --client-name ${USER} --config /dev/stdin`
  writeFileSync(limited, await first.sh(login))
}

async function makeApiServerVerify() {
  await makeServiceUser()
  for (const line of ['pki init', 'node import --from-cluster', 'certs rotate', 'trust apply']) await certlet.ok(line)
  expect(await first.sh(`tr '\\0' ' ' </proc/${await apiServers()}/cmdline`)).toContain(
    '--kubelet-certificate-authority',
  )
}

beforeAll(async () => {
  const [built] = await Promise.all([binary(), makeApiServerVerify()])
  await newcomer.sh(`cp ${shellQuote(built)} /usr/bin/certlet; rm -f /usr/bin/node /usr/bin/nodejs
    kill "$(cat /run/sshd.pid)"`)
  await eventually(async () => (await newcomer.sh('ss -Hltn sport 22')) === '', 'sshd to stop')
}, 600_000)

afterAll(() => newcomer.sh('[ -n "$(ss -Hltn sport 22)" ] || /usr/sbin/sshd -E /var/log/sshd.log'))

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await kubeletLogs([first, newcomer]))
})

test("a token for a Ready Node's name gets another machine nothing", async () => {
  const [{ pins }, before, served] = await Promise.all([serve(), csrs(), serial(worker)])
  const refused = await enroll(worker, pins[0])
  expect(refused, refused.stderr).toMatchObject({ exitCode: 1, error: { code: 'node-taken' } })
  expect(
    await newcomer.sh('find /var/lib/kubelet /etc/kubernetes -name "*.pem" -o -name "*.crt" -o -name "*.conf"'),
  ).toBe('')
  expect([await csrs(), await serial(worker)]).toEqual([before, served])
})

test('with the executable and a token, a host becomes a Ready Node that the API server verifies', async () => {
  const [{ pins }, before] = await Promise.all([serve(), csrs()])
  const joined = await enroll(newcomer, pins[0])
  expect(joined, joined.stderr).toMatchObject({ exitCode: 0, outcome: 'rotated', proof: expect.any(String) })
  await kubectl('wait', '--for=condition=Ready', 'node/n3')
  expect(await serial(newcomer)).toBe(joined.serial)
  expect(await verdictOn(newcomer)).toBe('ok')
  // A kubelet that used a bootstrap token would have filed a CSR, and certlet's own is gone.
  expect(await csrs()).toBe(before)
  expect(await newcomer.sh('ls /etc/kubernetes/*.conf')).toBe('/etc/kubernetes/kubelet.conf')
  expect(await newcomer.sh('cat /var/log/kubelet.log')).toMatch(/Loading cert.*kubelet-client-current\.pem/)
  expect(await newcomer.sh('systemctl is-active certlet-agent.timer')).toBe('active')
  expect(await agent('renew')).toMatchObject({ exitCode: 0, outcome: 'skipped' })
})

test('it renews by itself when its certificate has aged', async () => {
  await serve()
  // A new name gets it the short-lived certificate, so that no check of the API server's races with an expiry.
  setLifetime('60s')
  await certlet.ok('node edit n3 --extra-sans n3.lab.invalid')
  const brief = await nextRenewal()
  setLifetime('365d')
  const aged = await nextRenewal()
  expect(aged.detail).toContain('renewal age')
  expect(aged.serial).not.toBe(brief.serial)
  expect(await verdictOn(newcomer)).toBe('ok')
})

test('it renews again after pki rotate, and --finish waits for that', async () => {
  await serve()
  const old = signingCa()
  await certlet.ok('pki rotate')
  expect(signingCa().fingerprint256).not.toBe(old.fingerprint256)
  expect((await newcomer.served()).verify(old.publicKey)).toBe(true)
  const early = await certlet.json('pki rotate --finish')
  expect([early.exitCode, early.stderr]).toEqual([1, expect.stringContaining('n3')])

  await nextRenewal()
  expect((await newcomer.served()).verify(signingCa().publicKey)).toBe(true)
  await certlet.ok('pki rotate --finish')
  expect(await first.sh('cat /etc/kubernetes/pki/kubelet-ca.crt')).toBe(signingCa().toString().trim())
  for (const node of [first, worker, newcomer]) expect(await verdictOn(node)).toBe('ok')
  const afterwards = await agent('renew')
  expect(afterwards.exitCode, afterwards.stderr).toBe(0)
})
