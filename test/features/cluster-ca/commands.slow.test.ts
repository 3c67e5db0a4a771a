// Both commands on sandbox clusters, whose processes are stand-ins. The lab's `ca` tiers run them on real ones.
import { X509Certificate } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { isAccepted, splitBundle } from '../../../src/features/demo/kubeadm/certificates.js'
import { EXTENSION_AUTHENTICATION } from '../../../src/features/demo/kubeadm/objects.js'
import { snapshot } from '../../support/cli.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { filesOf } from '../cluster-certs/renew-checks.js'

const PKI = '/etc/kubernetes/pki'
const read = (node, path) => readFileSync(node.path(path), 'utf8')
const casOn = (node, name = 'ca') => splitBundle(read(node, `${PKI}/${name}.crt`))
const manifestsOf = (node) => snapshot(node.path('/etc/kubernetes/manifests'))
const loginOf = (node, name) => node.leaf(name).toString()
const accepts = (cp, login) => isAccepted(login, cp.apiServer.clientCas)
const filesWith = (node, text) =>
  readdirSync(node.path('/etc'), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && readFileSync(`${entry.parentPath}/${entry.name}`, 'utf8').includes(text))
    .map(({ name }) => name)

test('extend keeps the key, reaches every node, and does not restart the API server', async () => {
  const { cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  const [before, key] = [new X509Certificate(casOn(cp)[0]), read(cp, `${PKI}/ca.key`)]
  const files = filesOf(cp)
  const { cas } = await certlet.ok(`cluster ca extend --ca kubernetes --lifetime 1y ${named}`)
  expect([cas[0].outcome, filesOf(cp)]).toEqual(['unchanged', files])

  await certlet.ok(`cluster ca extend --ca kubernetes ${named}`)
  const after = new X509Certificate(casOn(worker)[0])
  expect([after.subject, read(cp, `${PKI}/ca.key`), casOn(cp)]).toEqual([before.subject, key, casOn(worker)])
  expect(Date.parse(after.validTo)).toBeGreaterThan(Date.parse(before.validTo))
  expect([cp.apiServer.starts, cp.controllerManager.rootCas, worker.restarts]).toEqual([1, casOn(cp)[0], 1])
  await certlet.ok(`cluster status ${named}`)
})

test('a rotation waits for a worker that was off, and then ends the old logins and the old key', async () => {
  const { cp, worker, objects, certlet, named } = await kubeadmCluster({ workers: 1 })
  const rotate = (flags = '') => certlet.json(`cluster ca rotate --ca kubernetes ${named}${flags}`)
  const oldLogins = [loginOf(cp, 'admin.conf'), loginOf(worker, 'kubelet.conf')]
  const [oldKey, manifests] = [read(cp, `${PKI}/ca.key`), manifestsOf(cp)]

  await Promise.all([worker.stop(), worker.sshdDown()])
  expect((await rotate()).exitCode).toBe(1)
  const early = await rotate(' --finish')
  expect([early.exitCode, early.error.message]).toEqual([1, expect.stringContaining(worker.name)])
  expect(oldLogins.map((login) => accepts(cp, login))).toEqual([true, true])

  await Promise.all([worker.start(), worker.sshdUp()])
  expect((await rotate()).exitCode).toBe(0)
  expect((await rotate(' --abort --dry-run')).notices).toEqual([])
  expect((await rotate(' --finish')).exitCode).toBe(0)
  expect(oldLogins.map((login) => accepts(cp, login))).toEqual([false, false])
  expect([cp.isReady(), worker.isReady(), cp.apiServer.starts]).toEqual([true, true, 1])
  expect([manifestsOf(cp), filesWith(cp, oldKey)]).toEqual([manifests, []])
  expect(objects.get(EXTENSION_AUTHENTICATION).data['client-ca-file']).toBe(casOn(worker).join(''))
})

test('--abort gives back the earlier CA and its key, and ends the logins of the new one', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  const state = () => [casOn(cp, 'front-proxy-ca'), read(cp, `${PKI}/front-proxy-ca.key`)]
  const before = state()
  const { error } = await certlet.json(`cluster ca rotate --finish ${named}`)
  expect(error.hint).toContain('certlet cluster ca rotate --control-plane')
  await certlet.ok(`cluster ca rotate --ca front-proxy ${named}`)
  const [newKey, newLogin] = [state()[1], loginOf(cp, 'front-proxy-client')]
  expect(isAccepted(newLogin, cp.apiServer.frontProxyCas)).toBe(true)

  await certlet.ok(`cluster ca rotate --abort ${named}`)
  expect([state(), filesWith(cp, newKey)]).toEqual([before, []])
  const logins = [newLogin, loginOf(cp, 'front-proxy-client')]
  expect(logins.map((login) => isAccepted(login, cp.apiServer.frontProxyCas))).toEqual([false, true])
})
