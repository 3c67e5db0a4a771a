// The stand-in cluster must behave as a real one does, or the tests that use it prove nothing. curl and openssl judge it.
import { readFileSync } from 'node:fs'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { kubeadmCluster } from '../../support/kubeadm.js'

const sh = (node, script) =>
  execa('sh', ['-c', script], { env: node.env, cwd: node.path('/etc/kubernetes/pki'), reject: false })
const login = (name) => (name ? `--cert ${name}.crt --key ${name}.key` : '')
const curl = (node, options) => sh(node, `curl -s --noproxy '*' ${options}`)
const status = async (node, options) => (await curl(node, `-o /dev/null -w '%{http_code}' ${options}`)).stdout
const api = (node, name, path, options = '') =>
  status(node, `--cacert ca.crt ${login(name)} ${options} ${node.apiServer.url}${path}`)
const etcd = (node, name) => status(node, `--cacert etcd/ca.crt ${login(name)} ${node.etcd.url}/health`)
const ADMIN = 'apiserver-kubelet-client'

async function served(node, options = '') {
  const connect = `openssl s_client -connect ${new URL(node.apiServer.url).host} ${options} </dev/null`
  return (await sh(node, `${connect} | openssl x509 -noout -serial -subject`)).stdout
}

test('each port takes the logins of its own CA alone', async () => {
  const { cp } = await kubeadmCluster()
  const kubelet = (name) => status(cp, `-k ${login(name)} https://127.0.0.1:${cp.kubeletPort}/healthz`)
  const answers = await Promise.all([
    api(cp, ADMIN, '/api'),
    api(cp, undefined, '/api'),
    api(cp, 'apiserver-etcd-client', '/api'),
    api(cp, 'front-proxy-client', '/api'),
    api(cp, 'front-proxy-client', '/api', '-H X-Remote-User:a'),
    etcd(cp, 'apiserver-etcd-client'),
    etcd(cp, ADMIN),
    kubelet(ADMIN),
    kubelet('front-proxy-client'),
  ])
  expect(answers).toEqual(['200', '403', '401', '401', '200', '200', '000', '200', '401'])
})

test('the API server reloads its pair, and the scheduler reads its login only at a start', async () => {
  const { cp } = await kubeadmCluster()
  const { login: before, pid } = cp.scheduler
  await cp.reissue('apiserver')
  await cp.reissue('scheduler.conf')
  expect(await served(cp)).toContain(cp.leaf('apiserver').serialNumber)
  expect(await served(cp, '-servername apiserver-loopback-client')).toContain('apiserver-loopback-client@')
  expect(cp.scheduler.login).toBe(before)
  await sh(cp, `"$CERTLET_SANDBOX_ROOT/bin/kill" ${pid}`)
  expect(cp.scheduler.login).toBe(cp.leaf('scheduler.conf').toString())
  expect(readFileSync(cp.path(`/proc/${cp.scheduler.pid}/cmdline`), 'utf8')).toMatch(/^kube-scheduler\0/)
})

test('an expired cluster comes back only with its kubelets and a quorum', async () => {
  const { controlPlanes, cp, worker, expire } = await kubeadmCluster({ controlPlanes: 3, workers: 1 })
  const repair = async (node) => {
    await node.age(300)
    await node.start()
  }
  await expire()
  expect([await api(cp, undefined, '/readyz'), await cp.served()]).toEqual(['000', undefined])
  await repair(cp)
  expect([await api(cp, undefined, '/readyz'), await etcd(cp, 'etcd/peer')]).toEqual(['500', '503'])
  await repair(controlPlanes[1])
  const { stdout } = await curl(cp, `-k ${login(ADMIN)} ${cp.apiServer.url}/api/v1/nodes`)
  const ready = JSON.parse(stdout).items.map(({ status }) => status.conditions[0].status)
  expect(ready).toEqual(['True', 'True', 'Unknown', 'Unknown'])
  expect(await api(cp, ADMIN, `/api/v1/nodes/${worker.name}/proxy/healthz`)).toBe('503')
})
