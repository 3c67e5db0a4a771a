import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { parse, stringify } from 'yaml'
import { cli, scratch } from '../../support/cli.js'
import { blockDirect, type LabProxy, startSquid } from '../egress.js'
import { eventually, host } from '../hosts.js'

// These tests follow one operator, so each starts where the one before ended.
const [first, worker, gate] = [host(1), host(2), host(3)]
const login = { user: 'operator', password: 'p@ss: 100%$"\\' }
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
const lifts: (() => Promise<void>)[] = []
let squid: LabProxy
let secret = ''

const column = ({ nodes }, field) => nodes.map((node) => node[field])
const kubeletTunnels = async () => (await squid.log()).match(/CONNECT \S+:10250/g) ?? []

beforeAll(async () => {
  await gate.sh(`printf '%s\\n' '${first.address} api.inside' '${worker.address} worker.inside' >>/etc/hosts`)
  squid = await startSquid(gate, login)
  secret = squid.url.replace('//', `//${login.user}:${encodeURIComponent(login.password)}@`)
  // Firewalls do both.
  lifts.push(await blockDirect('operator', [worker], { how: 'drop' }), await blockDirect('operator', [first, gate]))
})

afterAll(async () => {
  for (const lift of lifts) await lift()
  await squid?.stop()
})

test('without the proxy nothing is reached, and HTTPS_PROXY alone does not carry SSH', async () => {
  await certlet.ok('pki init')
  expect(await certlet.json('node import --from-cluster')).toMatchObject({
    exitCode: 1,
    error: { code: 'api-unreachable' },
  })
  await certlet.ok('node import --from-cluster', { HTTPS_PROXY: secret })
  const { nodes } = await certlet.json('certs status n1', { HTTPS_PROXY: secret })
  expect(nodes).toMatchObject([{ status: 'unreachable', error: { hint: expect.stringContaining('--ssh-proxy env') } }])
})

test('a wrong password is tried once', async () => {
  const CERTLET_SSH_PROXY = squid.url.replace('//', '//intruder:wrong@')
  const report = await certlet.json('certs status', { CERTLET_SSH_PROXY, KUBECONFIG: undefined })
  expect(column(report, 'error')).toMatchObject([{ code: 'proxy-credentials' }, { code: 'proxy-credentials' }])
  expect(await eventually(async () => (await squid.log()).match(/407 .*CONNECT \S+:22 /g), 'the log')).toHaveLength(1)
})

test('the main job and doctor run through the proxy that the environment names', async () => {
  const env = { HTTPS_PROXY: secret, CERTLET_SSH_PROXY: 'env' }
  const way = '--via openssh --target worker.inside --accept-new-host-key'
  const joined = await certlet.ok(`node bootstrap n2 ${way} --replace-ca`, env)
  expect(joined.nodes).toMatchObject([{ outcome: 'rotated', proof: 'tunnel' }])
  const rotated = await certlet.ok('certs rotate n1 --replace-ca', env)
  expect(rotated.nodes).toMatchObject([{ outcome: 'rotated', proof: 'tunnel' }])
  expect(column(await certlet.ok('certs status', env), 'status')).toEqual(['ok', 'ok'])
  expect((await certlet.json('doctor', env)).nodes).toMatchObject(Array(2).fill({ status: 'ok', proof: 'tunnel' }))

  const input = await gate.sh(`openssl s_client -connect ${worker.address}:10250 </dev/null 2>/dev/null`)
  const verify = ['verify', '-CAfile', 'pki/kubelet-ca.crt', '-verify_hostname', 'worker.inside']
  await execa('openssl', verify, { input, cwd: certlet.dir })
  expect((await execa('openssl', ['x509', '-noout', '-ext', 'subjectAltName'], { input })).stdout).not.toContain(
    gate.address,
  )
})

test("and by a kubeconfig's proxy-url, to a server whose name only the proxy knows", async () => {
  const config = parse(readFileSync(String(process.env.KUBECONFIG), 'utf8'))
  const way = { server: 'https://api.inside:6443', 'tls-server-name': 'kubernetes', 'proxy-url': secret }
  Object.assign(config.clusters[0].cluster, way)
  const env = { KUBECONFIG: join(scratch(), 'config'), CERTLET_SSH_PROXY: secret }
  writeFileSync(env.KUBECONFIG, stringify(config))
  await certlet.ok('node import --from-cluster', env)
  const rotated = await certlet.ok('certs rotate n2', env)
  expect([column(rotated, 'outcome'), rotated.stderr.includes('without Kubernetes')]).toEqual([['rotated'], false])
  expect(column(await certlet.json('doctor', env), 'status')).toEqual(['ok', 'ok'])
})

test('doctor asks the proxy for a kubelet only when told to', async () => {
  const elsewhere = cli({ env: { KUBECONFIG: process.env.KUBECONFIG, HTTPS_PROXY: secret } })
  const blind = await elsewhere.json('doctor')
  expect(blind).toMatchObject({ exitCode: 1, examined: 0 })
  expect(blind.notes.find(({ check }) => check === 'kubelets-via-api')).toMatchObject({
    message: expect.stringContaining('--kubelet-proxy'),
    subjects: [{ name: 'n1' }, { name: 'n2' }],
  })
  expect(await kubeletTunnels()).toEqual([])
  expect(column(await elsewhere.json('doctor --kubelet-proxy env'), 'proof')).toEqual(['proxy', 'proxy'])
  await eventually(async () => (await kubeletTunnels()).length === 2, "squid's log")
})
