import { writeFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { host } from '../hosts.js'
import { joinControlPlane } from '../kubernetes.js'
import {
  expectKubeadmToAgree,
  expectNewPodToRun,
  expectSoundAndServed,
  expectWorking,
  filesOf,
  KUBERNETES,
  leavesOf,
  serialsOf,
} from '../pki.js'
import {
  certlet,
  changesNamesWithoutOutage,
  complaints,
  expire,
  printLogsOnFailure,
  recovers,
  renewsWithoutOutage,
  survives,
  through,
} from '../pki-scenes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const planes = [host(1), host(2), host(3)]
const [first, second, third] = planes
const [worker, newcomer] = [host(4), host(5)]

printLogsOnFailure([...planes, worker])

test('given one control plane, a renewal covers all three and fails no request', async () => {
  for (const node of planes) await expectWorking(node)
  await renewsWithoutOutage(planes, worker)
})

test('a name is added and removed on all three, with no failed request', () => changesNamesWithoutOutage(planes))

test('one command brings the expired cluster back', async () => {
  await expire([...planes, worker])
  await recovers(planes, worker, 'after-expiry')
})

test('given one of three expired control planes, it asks for the others, and a second run finishes', async () => {
  await expire([...planes, worker])
  const { exitCode, stdout, stderr } = await certlet.run(`cluster renew ${through(first)}`)
  expect(exitCode).toBe(1)
  for (const { address } of [second, third]) expect(stdout + stderr, stderr).toContain(`--control-plane ${address}`)
  expect(Object.values(await leavesOf(first)).filter(({ isSound }) => !isSound)).toEqual([])
  await recovers(planes, worker, 'after-second-run')
})

test.for([
  { fault: 'certlet', node: first, step: 'keys are made' },
  { fault: 'link', node: second, step: 'certificates are signed' },
  { fault: 'link', node: third, step: 'files are switched' },
  { fault: 'certlet', node: first, step: 'logins are proven' },
  { fault: 'link', node: second, step: 'logins are proven' },
  { fault: 'certlet', node: third, step: 'the earlier files are stored' },
] as const)('$fault is killed while $step', ({ fault, node, step }) => survives(fault, node, step))

test('a stray copy of a manifest on one control plane stops the renewal of all', async () => {
  const stray = `${KUBERNETES}/manifests/kube-scheduler.yaml.bak`
  await third.sh(`cp ${KUBERNETES}/manifests/kube-scheduler.yaml ${stray}`)
  onTestFinished(() => third.sh(`rm ${stray}`))
  const files = await Promise.all(planes.map(filesOf))
  const { exitCode, stdout, stderr } = await certlet.run(`cluster renew ${through(first)}`)
  expect([exitCode, stdout + stderr]).toEqual([1, expect.stringContaining('kube-scheduler.yaml.bak')])
  expect(await Promise.all(planes.map(filesOf))).toEqual(files)
})

test('a control plane joins by plain kubeadm, with the added name', async () => {
  await joinControlPlane(newcomer)
  await expectWorking(newcomer)
  expect((await expectSoundAndServed(newcomer)).apiserver.profile.names).toContain('IP Address:192.0.2.7')
  expect(await complaints(first)).toEqual([])
})

// The lab has one version of Kubernetes. A patch makes each manifest differ, so that kubeadm replaces it and renews.
test('kubeadm upgrade replaces the static pods and renews the certificates', async () => {
  await expectKubeadmToAgree(first)
  const patches = `${process.env.LAB}/patches`
  for (const name of ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler']) {
    writeFileSync(`${patches}/${name}-upgrade.yaml`, 'metadata: {labels: {upgraded: "yes"}}')
  }
  const before = serialsOf(await leavesOf(first))
  await first.sh(`kubeadm upgrade apply $(kubeadm version -o short) --yes --force --patches ${patches} \\
    --ignore-preflight-errors all --skip-phases addon`)
  await expectWorking(first)
  const after = await expectSoundAndServed(first)
  expect(serialsOf(after).filter((serial) => before.includes(serial))).toEqual([])
  expect(after.apiserver.profile.names).toContain('IP Address:192.0.2.7')
  expect(await complaints(first)).toEqual([])
  await expectNewPodToRun('after-upgrade', worker)
})
