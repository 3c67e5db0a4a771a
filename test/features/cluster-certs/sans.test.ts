import { describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { withCertSans } from '../../../src/features/cluster-certs/sans/cert-sans.js'
import { parseSanChange, sansAfter } from '../../../src/features/cluster-certs/sans/change.js'
import { planSans } from '../../../src/features/cluster-certs/sans/plan.js'
import { refuseProtectedSans } from '../../../src/features/cluster-certs/sans/protected.js'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { KUBEADM_CONFIG } from '../../../src/lib/kube/cluster-configuration.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { failure, startApiServer } from '../../support/api-server.js'

const STOCK = [
  'kubernetes',
  'kubernetes.default',
  'kubernetes.default.svc',
  'kubernetes.default.svc.k8s.lan',
  '10.96.0.1',
]
const apiserver = (sans) => ({ name: 'apiserver', path: 'apiserver.crt', chain: [{ sans }] })

function member(name, address, others = []) {
  const flags = new Map([
    ['advertise-address', address],
    ['service-cluster-ip-range', '10.96.3.4/12,fd00:10::/108'],
  ])
  const admin = { name: 'admin.conf', path: '/etc/kubernetes/admin.conf', server: 'https://API.example.com:6443' }
  const pki = {
    components: [{ name: 'kube-apiserver', flags }],
    leaves: [apiserver([...STOCK, address, ...others]), admin],
  }
  return { node: { spec: { name } }, pki }
}
const members = [
  member('cp1', '192.0.2.1', ['*.example.com', 'old.lan']),
  member('cp2', '192.0.2.2', ['api.example.com']),
]

const header = (version) => `apiVersion: kubeadm.k8s.io/${version}\nkind: ClusterConfiguration\n`
const mapOf = (rest, version = 'v1beta4') => ({
  metadata: { name: 'kubeadm-config', namespace: 'kube-system' },
  data: { ClusterConfiguration: header(version) + rest },
})

describe('the flags', () => {
  test('names are normalised, and may be wildcards', () => {
    expect(parseSanChange(['API.example.com., *.Example.org', '[2001:DB8:0::1]'], ['a_b.lan'])).toEqual({
      add: ['api.example.com', '*.example.org', '2001:db8::1'],
      remove: ['a_b.lan'],
    })
    expect(parseSanChange()).toBeUndefined()
  })

  test.each([
    [['a_b.example.com'], [], 'kubeadm refuses'],
    [['https://a.example.com'], [], 'is a URL'],
    [['a.*.example.com'], [], 'wildcard'],
    [['10.0.0.256'], [], 'not an IPv4 address'],
    [[''], [], '--add-san is empty'],
    [[], ['a b'], '--remove-san "a b"'],
    [['A.lan'], ['a.lan'], 'in both'],
  ])('%j and %j are refused', (add, remove, message) => {
    expect(() => parseSanChange(add, remove)).toThrow(message)
  })
})

test.each([
  [
    ['a', 'b'],
    ['a', 'new'],
  ],
  [
    ['only-here', 'new', 'b'],
    ['only-here', 'new'],
  ],
  [['new', 'a'], undefined],
])('a certificate with %j gets %j', (sans, wanted) => {
  const change = { add: ['new'], remove: ['b'] }
  expect(sansAfter(change, apiserver(sans))).toEqual(wanted)
  expect(sansAfter(change, { ...apiserver(sans), name: 'etcd-server' })).toBeUndefined()
})

describe('protected names', () => {
  test.each([
    ...STOCK.map((name) => [name, 'of the Service "kubernetes"']),
    ['fd00:10::1', 'the address of the Service'],
    ['192.0.2.2', 'the address that cp2 advertises'],
    ['api.example.com', 'the server in /etc/kubernetes/admin.conf on cp1'],
    ['*.example.com', 'it alone covers api.example.com'],
  ])('%s stays', (name, why) => {
    expect(() => refuseProtectedSans({ add: [], remove: [name] }, members)).toThrow(why)
  })

  test('a wildcard may go once the name that it covers is added', () => {
    const change = { add: ['api.example.com'], remove: ['*.example.com', 'old.lan', 'kubernetes.example.com'] }
    expect(() => refuseProtectedSans(change, members)).not.toThrow()
  })
})

describe('certSANs', () => {
  const edited = (rest, add, remove, version = 'v1beta4') =>
    withCertSans(mapOf(rest, version), { add, remove }).data.ClusterConfiguration.replace(header(version), '')

  test.each([
    ['apiServer: {}\n', ['a.lan'], [], 'apiServer:\n  certSANs:\n  - a.lan\n'],
    ['dns: {}\n', ['a.lan'], [], 'dns: {}\napiServer:\n  certSANs:\n  - a.lan\n'],
    ['apiServer:\n  certSANs: null\n', ['a.lan'], [], 'apiServer:\n  certSANs:\n  - a.lan\n'],
    ['apiServer:\n  certSANs: [a.lan]\n', ['b.lan'], ['a.lan'], 'apiServer:\n  certSANs: [b.lan]\n'],
    ['apiServer:\n  certSANs:\n  - a.lan\n', [], ['a.lan'], 'apiServer: {}\n'],
    [
      'apiServer:\n  certSANs:\n  - 2001:DB8:0::1\n  - keep.lan # why\n  - 2001:db8::1\n',
      ['keep.lan'],
      ['2001:db8::1'],
      'apiServer:\n  certSANs:\n  - keep.lan # why\n',
    ],
    ['apiServer:\n   certSANs: [ a.lan ]\n', ['a.lan'], ['b.lan'], 'apiServer:\n   certSANs: [ a.lan ]\n'],
  ])('%j with %j and without %j', (before, add, remove, after) => {
    expect(edited(before, add, remove)).toBe(after)
    expect(edited(before, add, remove, 'v1beta3')).toBe(after)
  })

  test('every name stays text in YAML 1.1, which kubeadm reads', () => {
    const names = [
      'no',
      'on',
      'y',
      'null',
      '1e3',
      '*.example.com',
      '::1',
      '2001:db8::',
      '1:2:3:4:5:6:7:8',
      '2026-01-01',
    ]
    expect(parse(edited('', names, []), { version: '1.1' }).apiServer.certSANs).toEqual(names)
  })

  test.each([
    ['apiServer:\n  certSANs: a.lan\n', 'no valid ClusterConfiguration'],
    ['apiServer: [\n', 'no valid ClusterConfiguration'],
    ['etcd: {local: {serverCertSANs: &s [a.lan]}}\napiServer:\n  certSANs: *s\n', 'anchors'],
    ['apiServer:\n  certSANs: &s [a.lan]\netcd: {local: {serverCertSANs: *s}}\n', 'anchors'],
    ['base: &b {certSANs: [a.lan]}\napiServer:\n  <<: *b\n', 'anchors'],
  ])('%j is refused', (text, message) => {
    expect(() => edited(text, ['b.lan'], [])).toThrow(message)
  })
})

describe('the plan', () => {
  async function cluster(rest) {
    const kubeconfig = 'clusters: [{cluster: {server: "https://[2001:db8::9]:6443"}}]'
    const objects = {
      '/api/v1/namespaces/kube-public/configmaps/cluster-info': {
        metadata: { name: 'cluster-info' },
        data: { kubeconfig },
      },
      ...(rest !== undefined && { [KUBEADM_CONFIG]: mapOf(rest) }),
    }
    const api = await startApiServer({ objects })
    const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 5000)
    const certSans = () => parse(api.objects[KUBEADM_CONFIG].data.ClusterConfiguration).apiServer.certSANs
    return { api, certSans, plan: (add, remove = []) => planSans({ add, remove }, members, client) }
  }

  test('it changes nothing until asked, and keeps a name that someone adds meanwhile', async () => {
    const { api, certSans, plan } = await cluster('apiServer: {certSANs: [old.lan, only-here.lan]}\n')
    const { diff, notices, summary, updateKubeadmConfig } = await plan(['new.lan'], ['old.lan'])
    expect(summary).toMatch(/^Every .* new\.lan\. No .* old\.lan\. kubeadm-config was updated\.$/)
    expect([diff, notices]).toEqual([expect.stringMatching(/^\+.*new\.lan/m), []])
    expect(certSans()).toEqual(['old.lan', 'only-here.lan'])
    api.objects[KUBEADM_CONFIG] = mapOf('apiServer: {certSANs: [old.lan, only-here.lan, theirs.lan]}\n')
    await updateKubeadmConfig()
    await updateKubeadmConfig()
    expect(certSans()).toEqual(['only-here.lan', 'theirs.lan', 'new.lan'])
    expect((await plan(['new.lan'], ['old.lan'])).diff).toBeUndefined()
  })

  test('the endpoints that the cluster publishes stay, and a write that would be refused is found', async () => {
    const { api, plan } = await cluster('controlPlaneEndpoint: lb.lan:8443\n')
    await expect(plan([], ['lb.lan'])).rejects.toThrow('controlPlaneEndpoint')
    await expect(plan([], ['2001:db8::9'])).rejects.toThrow('cluster-info')
    api.intercept = ({ method }) => (method === 'PUT' ? failure(403, 'denied by a policy') : undefined)
    await expect(plan(['new.lan'])).rejects.toThrow(/could not take the new names: .*denied by a policy/)
  })

  test('it says what is left to do', async () => {
    const kubespray = await cluster('certificatesDir: /etc/kubernetes/ssl\n')
    expect((await kubespray.plan(['new.lan'], ['typo.lan', 'a.example.com'])).notices).toEqual([
      expect.stringContaining('had the name typo.lan'),
      expect.stringContaining('*.example.com still covers a.example.com'),
      expect.stringContaining('supplementary_addresses_in_ssl_keys'),
    ])
    const without = await cluster(undefined)
    const { notices, updateKubeadmConfig } = await without.plan(['new.lan'])
    await updateKubeadmConfig()
    expect(notices).toEqual([expect.stringContaining('no ConfigMap')])
    expect(without.api.objects[KUBEADM_CONFIG]).toBeUndefined()
  })
})
