import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { withCluster } from '../../../src/features/cluster-certs/access/flags.js'
import { learnedLogins } from '../../../src/features/cluster-certs/access/learned-login.js'
import { refuseConflict, refuseOtherKind } from '../../../src/features/cluster-certs/access/member.js'
import { namedControlPlanes } from '../../../src/features/cluster-certs/access/named.js'
import { leftOutWarnings, selectTargets } from '../../../src/features/cluster-certs/access/select.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { generateKey } from '../../../src/lib/x509/keys.js'
import { scratch } from '../../support/cli.js'

const FOLDER = 'version: 1\nnodes:\n  - {name: cp-1, target: 192.0.2.1, user: old, port: 2200, managedBy: agent}\n'

function folderDir() {
  const dir = scratch()
  writeFileSync(join(dir, 'certlet.yaml'), FOLDER)
  return dir
}

describe('--control-plane', () => {
  test.each([
    ['ops@cp-2', { user: 'other' }, { name: 'cp-2', target: 'cp-2', user: 'ops', via: 'ssh' }],
    ['a@corp.example@Alias:2222', { port: 22 }, { target: 'Alias', user: 'a@corp.example', port: 2222 }],
    ['2001:db8::1', {}, { target: '2001:db8::1' }],
    ['ops@[2001:db8::1]:2222', {}, { target: '2001:db8::1', user: 'ops', port: 2222 }],
    ['tenant/cp', { via: 'kubevirt' }, { target: 'tenant/cp' }],
    ['CP-1', {}, { name: 'cp-1', target: '192.0.2.1', user: 'old', port: 2200 }],
    ['ops@192.0.2.1', {}, { name: 'cp-1', user: 'ops', port: 2200 }],
    ['192.0.2.1:2201', {}, { name: '192.0.2.1:2201', port: 2201 }],
  ])('%s', (typed, login, expected) => {
    const [spec] = namedControlPlanes(ClusterFolder.open(folderDir()), [typed], login)
    expect(spec).toMatchObject({ ...expected, role: 'control-plane' })
    expect(spec.managedBy).toBeUndefined()
  })

  test.each([
    '',
    'ops@',
    '@cp',
    'a,b',
    'ops@a,ops@b',
    '-oProxyCommand=x',
    'cp:0',
    'cp:x',
    'https://cp:6443',
    '-l@cp',
    'a b',
  ])('%j is refused', (typed) => {
    const naming = () => namedControlPlanes(ClusterFolder.none(), [typed], {})
    expect(naming).toThrow(expect.objectContaining({ exitCode: 2 }))
  })

  test('is shown outside a folder, and needed by the login flags', async () => {
    const hint = expect.stringContaining('--control-plane')
    const run = (flags) => withCluster({ timeout: '1s', ...flags }, async () => {})
    await expect(run({ dir: scratch() })).rejects.toMatchObject({ code: 'no-control-plane', hint })
    await expect(run({ dir: folderDir(), user: 'ops' })).rejects.toMatchObject({ code: 'usage', hint })
  })
})

describe('the login to a learned node', () => {
  const CP = 'Host cp\n HostName 192.0.2.1\n User ops\n Port 2200\n ProxyJump gate\n IdentityFile ~/.ssh/config\n'
  const KEY = 'ssh-ed25519 AAAAC3'
  const address = '192.0.2.7'

  test.each([
    [
      'has the flags',
      { user: 'me', port: 2, bastion: 'b' },
      CP,
      '',
      { target: address, user: 'me', port: 2, bastion: 'b' },
    ],
    ["has the control plane's SSH settings", {}, CP, '', { target: address, user: 'ops', port: 2200, bastion: 'gate' }],
    [
      'prefers its own',
      {},
      `${CP}Host 192.*\n User own\n ProxyJump own\n`,
      '',
      { user: 'own', port: undefined, bastion: undefined },
    ],
    [
      'uses its alias',
      {},
      `${CP}Host w\n HostName 203.0.113.7\n`,
      '',
      { target: 'w', user: 'ops', bastion: undefined },
    ],
    ['uses the name that known_hosts has', {}, '', `w ${KEY}`, { target: 'w' }],
    ['uses the address if known_hosts has both', {}, '', `w,${address} ${KEY}`, { target: address }],
    ['is by SSH from a control plane itself', { via: 'local' }, '', '', { via: 'ssh' }],
  ])('%s', async (_, flags, config, knownHosts, expected) => {
    const home = scratch()
    mkdirSync(join(home, '.ssh'))
    writeFileSync(join(home, '.ssh/config'), config)
    writeFileSync(join(home, '.ssh/known_hosts'), knownHosts)
    const node = { name: 'w', internalIp: address }
    const specOf = await learnedLogins({ name: 'cp', target: 'cp', via: 'ssh', ...flags }, [node], home)
    expect(specOf(node)).toMatchObject({ name: 'w', ...expected })
  })
})

describe('a control plane', async () => {
  const [ours, theirs] = [makeCa(await generateKey('p256')), makeCa(await generateKey('p256'))]
  const pki = {
    facts: { kubelet: {}, hasOpenssl: true },
    components: [{ name: 'kube-apiserver' }],
    leaves: [{ name: 'admin.conf' }],
    cas: [{ name: 'ca', certificates: [ours] }],
  }
  const withoutOpenssl = { facts: { kubelet: {}, hasOpenssl: false } }

  test.each([
    [{ facts: { kubelet: { distribution: 'k3s' } } }, "cp is not a control plane of kubeadm's: k3s"],
    [{ leaves: [{ name: 'kubelet.conf' }] }, "cp is not a control plane of kubeadm's: it has none of admin.conf"],
    [{ cas: [] }, 'cp has no readable certificate'],
    [withoutOpenssl, 'cp has no openssl'],
  ])('with %j is refused by name', (fault, message) => {
    expect(() => refuseOtherKind('cp', { ...pki, ...fault }, { toChange: true })).toThrow(message)
  })

  test('without openssl can be listed', () => {
    expect(() => refuseOtherKind('cp', { ...pki, ...withoutOpenssl }, { toChange: false })).not.toThrow()
  })

  test('must share each CA with the others', () => {
    const member = (name, ...cas) => ({ spec: { name }, nodeName: name, pki: { cas } })
    const ca = (name, ...certificates) => ({ name, certificates })
    const first = member('a', ca('ca', ours), ca('etcd-ca', ours))
    const adding =
      (...cas) =>
      () =>
        refuseConflict(member('b', ...cas), [first])
    expect(adding(ca('ca', theirs, ours), ca('front-proxy-ca', theirs))).not.toThrow()
    expect(adding(ca('ca', theirs))).toThrow('a and b are in different clusters')
    expect(adding(ca('ca', ours), ca('etcd-ca', theirs))).toThrow('their etcd-ca differs')
  })
})

describe('a selection', () => {
  const at = (name, role, nodeName = name) => ({ spec: { name, role, target: `${name}.example` }, nodeName })
  const controlPlanes = { members: [at('cp-1', 'control-plane')], unreachable: [at('cp-2', 'control-plane')] }
  const discovery = { workers: [at('w-1', 'worker', 'ip-1')], unseen: [{ name: 'w-2', role: 'worker' }] }
  const chosen = (selection, more = {}) =>
    Object.values(selectTargets(controlPlanes, { ...discovery, ...more }, selection))
      .flat()
      .map((node) => (node.spec ?? node).name)

  test.each([
    [[], undefined, ['cp-1', 'cp-2', 'w-1', 'w-2']],
    [[], 'worker', ['w-1', 'w-2']],
    [['W-*'], undefined, ['w-1', 'w-2']],
    [['ip-1', 'cp-1.example'], undefined, ['cp-1', 'w-1']],
    [['*-2'], 'control-plane', ['cp-2']],
  ])('of %j and the role %s', (names, role, expected) => expect(chosen({ names, role })).toEqual(expected))

  test.each([
    [['cp-2'], [expect.stringMatching(/^cp-1 is left out.*repeat --control-plane/)]],
    [['cp-1'], []],
    [['w-1'], []],
    [[], []],
  ])('of %j says if it leaves out the named control plane for another', (names, warnings) => {
    const members = [at('cp-1', 'control-plane'), at('cp-2', 'control-plane')]
    expect(leftOutWarnings([{ target: 'cp-1.example' }], members, { names })).toEqual(warnings)
  })

  test('of nothing is refused, and says when the cluster could not be asked', () => {
    expect(() => chosen({ names: ['cp-1', 'w-3'] })).toThrow('no node matches "w-3"')
    expect(() => chosen({ names: ['cp-1'], role: 'worker' })).toThrow('no chosen node has the role worker')
    expect(() => chosen({ names: ['w-3'] }, { apiError: new Error('it is down') })).toThrow(/w-3.*it is down/)
  })
})
