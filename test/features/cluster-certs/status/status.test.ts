import { copyFileSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { clusterPki, startApiServer } from '../../../support/api-server.js'
import { snapshot } from '../../../support/cli.js'
import { datedCertificate } from '../../../support/dated-certificate.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'

const problemsOf = ({ certificates }) =>
  certificates.filter(({ status }) => status !== 'ok').map(({ node, name, status }) => `${node} ${name} ${status}`)
const fixesOf = ({ findings }) => Object.fromEntries(findings.map(({ code, fix }) => [code, fix]))

/** As kubeadm tells its users to. */
function copyAdminConf({ box, cp }) {
  mkdirSync(join(box.home, '.kube'), { recursive: true })
  const path = join(box.home, '.kube/config')
  copyFileSync(cp.path('/etc/kubernetes/admin.conf'), path)
  return path
}

test('it lists the whole cluster by expiry, and exits 0 only if all is ok and was seen', async () => {
  const cluster = await kubeadmCluster({ workers: 2 })
  const { cp, workers, certlet, named } = cluster
  const path = copyAdminConf(cluster)
  const before = [snapshot(cp.path('/etc')), snapshot(certlet.dir)]
  const { certificates, unseen } = await certlet.ok(`cluster status ${named}`)
  const all = (wanted) => certificates.filter(({ name }) => name === wanted)
  expect(['ca', 'etcd-ca', 'kubelet.conf', 'kubelet-serving'].map((name) => all(name).length)).toEqual([1, 1, 3, 3])
  expect(all('apiserver')).toMatchObject([{ node: 'node-1', serial: cp.leaf('apiserver').serialNumber }])
  expect(all('kubeconfig')).toMatchObject([{ node: null, path, serial: cp.leaf('admin.conf').serialNumber }])
  const dates = certificates.map(({ notAfter }) => notAfter)
  expect([dates, unseen]).toEqual([dates.toSorted(), []])
  expect([snapshot(cp.path('/etc')), snapshot(certlet.dir)]).toEqual(before)

  // A host that answers at one Node's address with another's login must not pass for it.
  await workers[1].reissue('kubelet.conf', { user: 'system:node:node-2' })
  await workers[0].reissue('kubelet.conf', { user: 'kubernetes-admin', group: 'kubeadm:cluster-admins' })
  const second = await certlet.json(`cluster status ${named}`)
  expect(second).toMatchObject({ exitCode: 1, unseen: [{ name: 'node-3', error: { code: 'wrong-host' } }] })
  expect(problemsOf(second)).toEqual([])
  expect(second.warnings).toEqual([expect.stringMatching(/^node-2: .* "kubernetes-admin", which is not a Node/)])
})

test("doctor and status agree on a stale file, a worker's login and a file that is not kubeadm's", async () => {
  const { cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  cp.apiServer.reloads = false
  await cp.reissue('apiserver')
  await worker.reissue('kubelet.conf', { daysLeft: 20, isEmbedded: true })
  cp.write('/etc/kubernetes/webhook.crt', datedCertificate(clusterPki().ca, { daysLeft: 5 }).pem)
  cp.write('/etc/kubernetes/webhook.crt.bak', datedCertificate(clusterPki().ca, { daysLeft: -5 }).pem)
  const status = await certlet.json(`cluster status ${named}`)
  const problems = ['node-1 webhook.crt expiring', 'node-2 kubelet.conf expiring', 'node-1 apiserver stale']
  expect([status.exitCode, problemsOf(status)]).toEqual([1, problems])

  // The shell's kubeconfig leads to another cluster, whose kubelets must not be mixed in.
  const KUBECONFIG = (await startApiServer()).kubeconfig()
  const diagnosis = await certlet.json(`doctor ${named}`, { KUBECONFIG })
  expect(diagnosis.notes).toContainEqual(expect.objectContaining({ message: expect.stringContaining('another CA') }))
  expect(fixesOf(diagnosis)).toEqual({
    'control-plane-cert-stale': `certlet cluster renew --if-needed ${named}`,
    'kubelet-conf-expiring': `certlet cluster renew --if-needed ${named}`,
    'control-plane-cert-expiring': expect.stringContaining('the tool that made it'),
  })
})

test('with the API dead, doctor says what has expired and ends with the command that repairs it', async () => {
  const cluster = await kubeadmCluster()
  const { certlet, named } = cluster
  await cluster.expire()
  const path = copyAdminConf(cluster)
  const { exitCode, stdout } = await certlet.run(`doctor ${named}`)
  expect(exitCode).toBe(1)
  for (const text of ['[control-plane-cert-expired]', '[kubelet-conf-expired]', `kubeconfig --update ${path} ${named}`])
    expect(stdout).toContain(text)
  expect(stdout.split('\n').at(-1)).toBe(`Next: certlet cluster renew ${named}`)

  const { error } = await certlet.json('doctor')
  expect(error.message).toContain("the kubeconfig's certificate expired on")
  expect(error.hint).toContain('certlet doctor --control-plane')
})
