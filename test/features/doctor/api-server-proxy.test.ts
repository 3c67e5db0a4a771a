import { expect, test } from 'vitest'
import { checkApiServerProxy } from '../../../src/features/doctor/api-server-proxy.js'
import { Audit } from '../../../src/features/doctor/audit.js'
import { listKubeletEndpoints } from '../../../src/features/doctor/kubelet-probe.js'
import { listApiServerPods } from '../../../src/features/trust/verifiers/in-cluster.js'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { nodeObject, startApiServer } from '../../support/api-server.js'

const SYSTEM = '/api/v1/namespaces/kube-system'
const PROXY = 'http://proxy.example:3128'
const BY_IP = '--kubelet-preferred-address-types=InternalIP,Hostname'

async function check(variables, { flags = [BY_IP], envFrom } = {}) {
  const env = Object.entries(variables).map(([name, value]) =>
    typeof value === 'string' ? { name, value } : { name, valueFrom: value },
  )
  const container = { name: 'kube-apiserver', command: ['kube-apiserver', ...flags], env, envFrom }
  const pod = { spec: { nodeName: 'cp1', containers: [container] } }
  const node = nodeObject('w1', { InternalIP: '192.0.2.5', Hostname: 'w1.example' })
  const api = await startApiServer({
    nodes: [{ ...node, status: { ...node.status, daemonEndpoints: { kubeletEndpoint: { Port: 10260 } } } }],
    intercept: ({ path }) => (path === `${SYSTEM}/pods` ? { body: { items: [pod] } } : undefined),
    objects: {
      [`${SYSTEM}/configmaps/proxy`]: { metadata: { name: 'proxy' }, data: { HTTPS_PROXY: PROXY } },
    },
  })
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 30_000)
  const audit = new Audit(client)
  const [[found], kubelets] = await Promise.all([listApiServerPods(client), listKubeletEndpoints(client)])
  await checkApiServerProxy(audit, found, kubelets).finally(() => client.close())
  return { findings: audit.findings, notes: audit.notes }
}

const secret = { secretKeyRef: { name: 'proxy', key: 'url' } }

test.each([
  ['no proxy for HTTPS', { HTTP_PROXY: PROXY }, {}, []],
  ['no NO_PROXY', { https_proxy: PROXY }, {}, ['finding']],
  ['a CIDR', { HTTPS_PROXY: PROXY, no_proxy: '192.0.2.0/24' }, {}, ['ok']],
  ['upper case wins', { HTTPS_PROXY: PROXY, NO_PROXY: 'x', no_proxy: '*' }, {}, ['finding']],
  ['the name, where the address is dialled', { HTTPS_PROXY: PROXY, NO_PROXY: '.example' }, {}, ['finding']],
  ['the name, where it is dialled', { HTTPS_PROXY: PROXY, NO_PROXY: '.example' }, { flags: [] }, ['ok']],
  ['another port', { HTTPS_PROXY: PROXY, NO_PROXY: '192.0.2.5:10250' }, {}, ['finding']],
  ["the kubelet's port", { HTTPS_PROXY: PROXY, NO_PROXY: '192.0.2.5:10260' }, {}, ['ok']],
  ['an egress selector', { HTTPS_PROXY: PROXY }, { flags: ['--egress-selector-config-file=/e'] }, ['finding']],
  ['an earlier variable', { NET: '192.0.2.0/24', HTTPS_PROXY: PROXY, NO_PROXY: 'a,$(NET)' }, {}, ['ok']],
  ['NO_PROXY from a Secret', { HTTPS_PROXY: PROXY, NO_PROXY: secret }, {}, ['unchecked']],
  ['an unknown proxy that is passed by', { HTTPS_PROXY: secret, NO_PROXY: '*' }, {}, ['ok']],
  ['envFrom a ConfigMap', {}, { envFrom: [{ configMapRef: { name: 'proxy' } }] }, ['finding']],
  ['envFrom a Secret', {}, { envFrom: [{ secretRef: { name: 'proxy' } }] }, ['unchecked']],
])('%s', async (_case, variables, options, expected) => {
  const { findings, notes } = await check(variables, options)
  expect([...findings.map(() => 'finding'), ...notes.map(({ status }) => status)]).toEqual(expected)
})

test('a password is warned of, and never shown', async () => {
  const value = 'http://ann:s3c@r/et@proxy.example:3128'
  const result = await check({ HTTPS_PROXY: value, http_proxy: value })
  const detail = 'http://***@proxy.example:3128 gets 1 kubelet of 1: w1 at 192.0.2.5'
  expect(result).toMatchObject({
    findings: [
      { code: 'api-server-proxy', fix: expect.stringContaining('NO_PROXY'), subjects: [{ name: 'cp1', detail }] },
    ],
    notes: [{ status: 'advice', subjects: [{ name: 'cp1', detail: 'HTTPS_PROXY, http_proxy' }] }],
  })
  expect(JSON.stringify(result)).not.toMatch(/s3c|r\/et/)
})
