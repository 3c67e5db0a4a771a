import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { stockCluster } from '../features/setup/scene.js'
import { agentOn } from '../support/agent.js'
import { nodeObject, startApiServer } from '../support/api-server.js'
import { cli } from '../support/cli.js'
import { runApiServer } from '../support/control-plane.js'
import { kubeadmCluster } from '../support/kubeadm.js'
import { startProxy } from '../support/proxy.js'
import { startSandbox } from '../support/sandbox.js'
import { startEnrollment } from '../support/service.js'
import { expectRecorded } from './record.js'

/** Such as "nodes[].name". */
function fieldsOf(value, path = '') {
  // Kubernetes objects are not certlet's fields.
  if (path === 'objects') return []
  if (Array.isArray(value)) return value.flatMap((item) => fieldsOf(item, `${path}[]`))
  if (value === null || typeof value !== 'object') return []
  return Object.entries(value).flatMap(([key, item]) => {
    const field = path ? `${path}.${key}` : key
    return [field, ...fieldsOf(item, field)]
  })
}

test('the JSON fields of real runs are as recorded', async () => {
  const box = await startSandbox(2)
  onTestFinished(() => box.close())
  const certlet = cli({ env: { HOME: box.home, CERTLET_BACKUP_PASSPHRASE: 'a passphrase', PROXY_LOGIN: 'a:b' } })
  const fields = {}
  const record = (key, { exitCode, stdout, stderr }, status = 0) => {
    expect(exitCode, stderr).toBe(status)
    fields[key] = [...new Set([...(fields[key] ?? []), ...fieldsOf(JSON.parse(stdout))])]
    return JSON.parse(stdout)
  }
  const run = async (command, rest = '', { status = 0, key = command } = {}) =>
    record(key, await certlet.run(`${command} ${rest} --json`.split(/ +/)), status)
  const serve = async (command, rest = '') => {
    const running = certlet.run(`${command} --listen 127.0.0.1:0 ${rest} --json`.split(/ +/))
    await once(running.stderr, 'data')
    running.kill()
    record(command, await running)
  }

  await run('node list', '--no-such-flag', { status: 2, key: 'any refusal' })
  await run('pki init')
  await run('pki import', 'pki/kubelet-ca.crt')
  await run('pki show')
  await run('pki export')
  await run('pki backup', 'backup.age')
  await run('pki restore', 'backup.age')
  await run('node bootstrap', `node-1 --kubelet-port ${box.nodes[0].kubeletPort} --extra-sans a.example`)
  await run('node edit', 'node-1 --extra-sans a.example,b.example')
  writeFileSync(`${certlet.dir}/hosts.ini`, 'node-1 ip=192.0.2.1\n[etcd]\netcd-1\n')
  await run('node import', 'hosts.ini')
  await run('node list')
  await run('certs rotate', '--dry-run')
  await run('certs rotate')
  await run('certs status')
  await run('certs revoke', '', { status: 1 })
  const daemonEndpoints = { kubeletEndpoint: { Port: box.nodes[0].kubeletPort } }
  const addresses = [{ type: 'ExternalIP', address: '127.0.0.1' }]
  const audited = await startApiServer({
    nodes: [{ metadata: { name: 'other' }, status: { addresses, daemonEndpoints } }],
  })
  await run('doctor', `--kubeconfig ${audited.kubeconfig()}`, { status: 1 })
  await run('certs rollback', 'node-1')
  const proxy = await startProxy()
  onTestFinished(() => proxy.close())
  await run('proxy set', `--https-proxy ${proxy.url} --credentials-env PROXY_LOGIN`)
  await run('proxy show', '', { status: 1 })
  await run('proxy apply', '--dry-run')
  await run('node bootstrap', 'node-1 --with-proxy')
  await run('proxy unset')
  await run('proxy apply')
  await run('trust apply', '--print', { key: 'trust apply --print' })
  const api = await startApiServer({ nodes: [nodeObject('node-1')] })
  await run('node edit', 'node-1 --role control-plane')
  await run('certs rotate')
  runApiServer(box.nodes[0])
  await run('trust apply', `--kubeconfig ${api.kubeconfig()}`)
  await run('trust remove', '', { status: 1 })
  await run('trust remove', `--kubeconfig ${api.kubeconfig()}`)
  await box.nodes[0].sshdDown()
  for (const command of ['certs rotate', 'proxy apply', 'proxy show']) await run(command, '', { status: 1 })
  await box.nodes[0].sshdUp()
  await run('node remove', 'node-1')
  await run('node remove-secrets')
  await run('node wait', 'node-1 --check none')

  const { token } = await run('token create', 'node-2')
  const service = await startEnrollment(certlet)
  const agent = agentOn(box.nodes[1])
  const way = `--server ${service.url} --ca-file ${certlet.dir}/pki/kubelet-ca.crt --token-file - --json`
  record('agent enroll', await agent.start('enroll', way, { input: token }))
  record('agent renew', await agent.start('renew', '--force --json'))
  await service.stop()
  await serve('serve enrollment')
  await run('token create', 'node-2')
  await run('token list')
  await run('token revoke', 'node-2')
  await run('node remove', 'node-2')

  await serve('serve signer', `--kubeconfig ${api.kubeconfig()} --allow-cidr 192.0.2.0/24`)
  await serve('serve renewer', `--kubeconfig ${api.kubeconfig()}`)
  await run('pki push', `--kubeconfig ${api.kubeconfig()} --namespace kube-system`)
  await run('pki push', '--forget')
  await run('manifests', '--output deploy')

  await run('pki rotate', '--dry-run')
  await run('pki rotate')
  await run('pki show')
  await run('demo')

  const stock = await stockCluster()
  record('setup', await stock.certlet.run(`setup ${stock.kube} --dry-run --verbose --json`))

  const kubeadm = await kubeadmCluster()
  const inCluster = async (command, rest = '', status = 0) =>
    record(command, await kubeadm.certlet.run(`${command} ${kubeadm.named} ${rest} --json`.split(/ +/)), status)
  await kubeadm.cp.reissue('front-proxy-client', { daysLeft: 10 })
  await inCluster('cluster status', '', 1)
  await inCluster('cluster renew', '--if-needed --dry-run')
  await inCluster('cluster renew', '--if-needed')
  await inCluster('cluster rollback', 'node-1')
  await inCluster('cluster kubeconfig')
  await inCluster('cluster ca extend', '--ca front-proxy --lifetime 20y --dry-run')
  await inCluster('cluster ca rotate', '--dry-run')

  expectRecorded('json.json', fields)
  const commands = Object.keys(JSON.parse(readFileSync(new URL('commands.json', import.meta.url), 'utf8')))
  expect(Object.keys(fields), 'every command needs a run above').toEqual(expect.arrayContaining(commands))
})
