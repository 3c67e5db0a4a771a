import { existsSync } from 'node:fs'
import { afterEach, expect, onTestFinished, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import {
  addApiServerFlag,
  apiServers,
  joinControlPlane,
  kubectl,
  kubeletLogs,
  MANIFEST,
  podLog,
  regenerateManifest,
  resetControlPlane,
  restartKubelet,
  startPod,
  verdictOn,
} from '../kubernetes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const BUNDLE = '/etc/kubernetes/pki/kubelet-ca.crt'
const FLAG = `--kubelet-certificate-authority=${BUNDLE}`
const [first, worker, second] = [host(1), host(2), host(3)]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })

const manifestOf = (node) => node.sh(`cat ${MANIFEST}`)
const filesOf = (node) => node.sh('ls -A /etc/kubernetes /etc/kubernetes/manifests /etc/kubernetes/pki')
const kubeadmConfig = () => kubectl('get', '-n', 'kube-system', 'configmap', 'kubeadm-config', '-o', 'jsonpath={.data}')
const recorded = () => existsSync(`${certlet.dir}/state/trust.json`)
const outcomes = ({ apiServers }) => apiServers.map(({ name, outcome }) => `${name} ${outcome}`)
const original = { manifest: '', config: '' }

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await kubeletLogs([first, worker, second]))
})

test('doctor finds self-signed kubelets, and trust apply refuses them by name', async () => {
  Object.assign(original, { manifest: await manifestOf(first), config: await kubeadmConfig() })
  await startPod('talker', worker)
  expect((await certlet.run('doctor')).exitCode).toBe(1)
  await certlet.ok('pki init')
  await certlet.ok('node import --from-cluster')
  const { exitCode, error } = await certlet.json('trust apply')
  expect([exitCode, error.code]).toEqual([1, 'nodes-not-ready'])
  expect(error.message).toMatch(/n1 \(.*not a trusted CA.*n2 \(/)
  expect([await manifestOf(first), recorded()]).toEqual([original.manifest, false])
})

test('an API server that cannot start is put back, straight after its kubelet has restarted', async () => {
  await certlet.ok('certs rotate')
  const files = await filesOf(first)
  // A disk that loses the bundle just as the manifest is flushed.
  await first.sh(`mv /usr/bin/sync /usr/bin/sync.real; cp ${BUNDLE} /run/bundle
    printf '#!/bin/sh\\ncase $1 in */manifests) echo lost >${BUNDLE} ;; esac\\n' | install /dev/stdin /usr/bin/sync`)
  onTestFinished(() => first.sh(`mv /usr/bin/sync.real /usr/bin/sync; cp /run/bundle ${BUNDLE}`))
  const { exitCode, error } = await certlet.json('trust apply')
  expect([exitCode, error.code]).toEqual([1, 'api-server-failed'])
  expect(error.message).toMatch(/keeps exiting: .*root certificates.*the earlier API server is back/)
  expect([await manifestOf(first), await filesOf(first), recorded()]).toEqual([original.manifest, files, false])
  expect(await verdictOn(worker)).toBe('ok')
})

test('trust apply makes the API server verify: logs still work, and doctor finds nothing', async () => {
  const files = await filesOf(first)
  const { apiServers: servers, firstExpiry, stderr } = await certlet.ok('trust apply')
  expect(stderr).toContain('n1 has the only running API server')
  expect(servers).toMatchObject([{ name: 'n1', outcome: 'changed', awaySeconds: expect.any(Number) }])
  console.log(`The API server was away for ${servers[0].awaySeconds} s.`)
  expect(Date.parse(firstExpiry.notAfter)).toBe(Date.parse((await first.served()).validTo))
  expect(await first.sh(`tr '\\0' ' ' </proc/${await apiServers()}/cmdline`)).toContain(FLAG)
  expect(await filesOf(first)).toBe(files)
  expect(await podLog('talker')).toContain('started')
  const { exitCode, stdout } = await certlet.run('doctor')
  expect(exitCode, stdout).toBe(0)
})

test('a second run restarts nothing', async () => {
  const before = [await apiServers(), await manifestOf(first), await first.restarts()]
  const again = await certlet.ok('trust apply')
  expect([outcomes(again), again.steps]).toEqual([['n1 skipped'], []])
  expect([await apiServers(), await manifestOf(first), await first.restarts()]).toEqual(before)
})

test('a kubelet that is put back on a self-signed pair is rejected', async () => {
  const { nodes } = await certlet.json('node remove n2 --restore')
  expect(nodes[0].error).toMatchObject({ code: 'api-server-verifies', hint: expect.stringContaining('trust remove') })
  await worker.sh('rm /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet.key')
  await restartKubelet(worker)
  expect(await verdictOn(worker)).toContain('x509')
  await certlet.ok('certs rotate n2')
  expect(await verdictOn(worker)).toBe('ok')
})

test("the flag survives kubeadm's regeneration of the manifest", async () => {
  await regenerateManifest()
  expect(await manifestOf(first)).not.toContain('certlet/')
  expect(await first.sh(`tr '\\0' ' ' </proc/${await apiServers()}/cmdline`)).toContain(FLAG)
  expect(await verdictOn(worker)).toBe('ok')
})

test('a plain kubeadm join of a control plane completes; its API server is seen to lack the bundle, and is repaired', async () => {
  await joinControlPlane(second)
  expect(await verdictOn(worker, second)).toContain('x509')
  await certlet.ok('node import --from-cluster')
  const lacking = async () =>
    (await certlet.json('doctor')).findings.find(({ code }) => code === 'api-server-lacks-bundle')
  expect(await lacking()).toMatchObject({ subjects: [{ name: 'n3' }] })
  await certlet.ok('certs rotate --if-needed')
  expect([await verdictOn(worker, second), await verdictOn(second, second), await lacking()]).toEqual([
    'ok',
    'ok',
    undefined,
  ])
  expect(outcomes(await certlet.ok('trust apply')).sort()).toEqual(['n1 skipped', 'n3 skipped'])
  await certlet.ok('node remove n3')
  await resetControlPlane(second)
})

test('a second control plane, bootstrapped and then joined, starts and verifies', async () => {
  await certlet.ok(`node bootstrap n3 --target ${second.address} --role control-plane`)
  await joinControlPlane(second)
  // So that openssl has to ask this API server.
  await second.sh('rm /usr/bin/curl')
  expect(await manifestOf(second)).toContain(FLAG)
  expect(await verdictOn(second, second)).toBe('ok')
  expect(outcomes(await certlet.ok('trust apply')).sort()).toEqual(['n1 skipped', 'n3 skipped'])
})

test('trust remove puts back what was there, without the CA key', async () => {
  await certlet.ok('node remove n3')
  const removed = await certlet.json('trust remove', { CERTLET_CA_KEY_FILE: '/nonexistent' })
  expect([outcomes(removed), removed.exitCode]).toEqual([['n1 changed'], 1])
  expect(removed.errors).toMatchObject([{ code: 'control-plane-not-recorded', message: expect.stringMatching(/n3/) }])
  expect((await certlet.ok('trust remove --force')).notices).toContainEqual(expect.stringMatching(/not recorded.*n3/))
  expect([await kubeadmConfig(), recorded()]).toEqual([original.config, false])
  // The bundle's volume, which kubeadm wrote into the manifest, is gone too.
  expect(await manifestOf(first)).toBe(original.manifest)
  await certlet.ok('node remove n2 --restore')
  await eventually(async () => (await verdictOn(worker)) === 'ok', 'a self-signed kubelet to be accepted')
})

test('under another CA that the API server verifies with, trust goes first and logs work throughout', async () => {
  await resetControlPlane(second)
  const sign = `openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=n2 -addext subjectAltName=IP:${worker.address} \\
    -addext basicConstraints=CA:FALSE -CA /etc/kubernetes/pki/ca.crt -CAkey /etc/kubernetes/pki/ca.key -keyout - 2>/dev/null`
  const pair = await first.sh(sign)
  await worker.sh(`cd /var/lib/kubelet/pki; echo '${pair}' >kubelet.key; openssl x509 -in kubelet.key -out kubelet.crt`)
  // The first too: after the two quick manifest edits above, its kubelet can take two minutes over a third.
  await Promise.all([worker, first].map(restartKubelet))
  await addApiServerFlag('--kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt')
  await certlet.ok('node import --from-cluster')
  expect((await certlet.json('certs rotate n2')).nodes[0].error.code).toBe('client-would-reject')
  expect(await podLog('talker')).toContain('started')
  for (const command of ['trust apply', 'certs rotate n2']) {
    await certlet.ok(command)
    expect(await verdictOn(worker)).toBe('ok')
  }
  expect((await certlet.json('trust remove')).error.code).toBe('client-would-reject')
  expect(await podLog('talker')).toContain('started')
})
