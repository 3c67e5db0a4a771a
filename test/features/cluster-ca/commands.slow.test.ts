// Both commands on sandbox clusters, whose processes are stand-ins. The lab's `ca` tiers run them on real ones.
import { X509Certificate } from 'node:crypto'
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { isAccepted, splitBundle } from '../../../src/features/demo/kubeadm/certificates.js'
import { EXTENSION_AUTHENTICATION } from '../../../src/features/demo/kubeadm/objects.js'
import { snapshot } from '../../support/cli.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { opensslCertificate } from '../../support/openssl.js'
import { filesOf } from '../cluster-certs/renew-checks.js'

const PKI = '/etc/kubernetes/pki'
const MANIFEST = '/etc/kubernetes/manifests/kube-controller-manager.yaml'
const read = (node, path) => readFileSync(node.path(path), 'utf8')
const casOn = (node, name = 'ca') => splitBundle(read(node, `${PKI}/${name}.crt`))
const keptOn = (node) => readdirSync(node.path(`${PKI}/certlet/ca`)).map((file) => file.split('.')[1])
const manifestsOf = (node) => snapshot(node.path('/etc/kubernetes/manifests'))
const loginOf = (node, name) => node.leaf(name).toString()
const accepts = (cp, login) => isAccepted(login, cp.apiServer.clientCas)
const filesWith = (node, text) =>
  readdirSync(node.path('/etc'), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && readFileSync(`${entry.parentPath}/${entry.name}`, 'utf8').includes(text))
    .map(({ name }) => name)

test('extend keeps the key, restarts no API server, and reaches a worker that was off with the next run', async () => {
  const { cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  const [before, key] = [new X509Certificate(casOn(cp)[0]), read(cp, `${PKI}/ca.key`)]
  const files = filesOf(cp)
  const { cas } = await certlet.ok(`cluster ca extend --ca kubernetes --lifetime 1y ${named}`)
  expect([cas[0].outcome, filesOf(cp)]).toEqual(['unchanged', files])

  const extend = () => certlet.json(`cluster ca extend --ca kubernetes ${named}`)
  await Promise.all([worker.stop(), worker.sshdDown()])
  expect(await extend()).toMatchObject({ exitCode: 1, cas: [{ outcome: 'unfinished' }] })
  const extended = casOn(cp)
  expect(cp.controllerManager.rootCas).toBe(extended[0])

  await Promise.all([worker.start(), worker.sshdUp()])
  expect(await extend()).toMatchObject({ exitCode: 0, nodes: [{ outcome: 'skipped' }, { name: worker.name }] })
  const after = new X509Certificate(casOn(worker)[0])
  expect([after.subject, read(cp, `${PKI}/ca.key`), casOn(worker)]).toEqual([before.subject, key, extended])
  expect(Date.parse(after.validTo)).toBeGreaterThan(Date.parse(before.validTo))
  expect([cp.apiServer.starts, worker.restarts]).toEqual([1, 1])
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

test('--compromised makes no key before the controller manager has moved, and runs that stop can go on', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  const rotate = (flags) => certlet.json(`cluster ca rotate ${flags} ${named}`)
  cp.standIn('openssl', '[ "$1" != req ] || exit 1; real "$@"')
  expect((await rotate('--compromised')).exitCode).toBe(1)
  expect([keptOn(cp), read(cp, MANIFEST)]).toEqual([['crt', 'key'], expect.stringContaining('/certlet/ca/')])
  cp.standIn('openssl', 'real "$@"')

  // The run ends after it has deleted the old key, and before it has recorded that.
  expect((await rotate('--ca front-proxy')).exitCode).toBe(0)
  cp.standIn('mv', `case $* in */record.json) ! grep -q '"ended"' "$2" || exit 1 ;; esac; real "$@"`)
  expect([(await rotate('--finish')).rotation.stage, keptOn(cp).sort()]).toEqual(['retiring', ['crt', 'json', 'key']])
  cp.standIn('mv', 'real "$@"')
  expect(await rotate('--finish')).toMatchObject({ exitCode: 0, ended: 'finished' })
})

test('risks are refused before any change, pods are accepted once, and SSH works from a folder of pods', async () => {
  const { cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  const rotate = (flags) => certlet.json(`cluster ca rotate --ca kubernetes ${flags}`.trim())
  const record = (cpLogin) => {
    const entry = ({ name, kubeletPort }, rest) => `  - {name: ${name}, kubeletPort: ${kubeletPort}, ${rest}}\n`
    const nodes = entry(cp, `role: control-plane, via: ${cpLogin}`) + entry(worker, 'via: pod')
    writeFileSync(`${certlet.dir}/certlet.yaml`, `version: 1\nnodes:\n${nodes}`)
  }
  const [manifest, oldLogin] = [read(cp, MANIFEST), loginOf(worker, 'kubelet.conf')]
  cp.write(MANIFEST, manifest.replace('\nspec:\n', '\nspec:\n  securityContext: {runAsUser: 999}\n'))
  expect((await rotate(`--force ${named}`)).error.code).toBe('controller-manager-not-root')
  cp.write(MANIFEST, manifest)

  const issuer = { pem: casOn(cp)[0], key: read(cp, `${PKI}/ca.key`) }
  const { pem, key } = opensslCertificate({
    subject: '/CN=kubelet',
    issuer,
    extensions: ['extendedKeyUsage=serverAuth'],
  })
  worker.atStart(() => ({ cert: pem, key }))
  await worker.restart()
  expect((await rotate(named)).error).toMatchObject({
    code: 'kubelets-on-cluster-ca',
    message: expect.stringContaining(`on ${worker.name},`),
  })
  worker.atStart((onDisk) => onDisk)
  await worker.restart()

  record('ssh')
  expect((await rotate('')).error.code).toBe('reissue-by-pod')
  expect((await rotate('--compromised')).error.message).toContain(`cannot reach ${worker.name} by pod`)
  expect(existsSync(cp.path(`${PKI}/certlet/ca`))).toBe(false)
  expect((await rotate('--force')).rotation.stage).toBe('overlap')
  expect((await rotate('--finish')).error.code).toBe('ca-still-needed')

  record('pod')
  expect(await rotate(`--compromised ${named}`)).toMatchObject({ exitCode: 0, ended: 'finished' })
  expect([accepts(cp, oldLogin), worker.isReady(), keptOn(cp)]).toEqual([false, true, ['json']])
})
