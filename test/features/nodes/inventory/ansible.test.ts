import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parseInventory } from '../../../../src/features/nodes/inventory/read.js'
import { scratch } from '../../../support/cli.js'
import { byName, LAYERED_INI, LAYERED_YAML, read, VARS_FOLDERS, writeFiles } from './samples.js'

test.each([
  ['w[08:10]', ['w08', 'w09', 'w10']],
  ['w[:4:2].example', ['w0.example', 'w2.example', 'w4.example']],
  ['[a:b]-[1:2]', ['a-1', 'a-2', 'b-1', 'b-2']],
  ['192.0.2.[9:10]:2222', ['192.0.2.9', '192.0.2.10']],
  ['[2001:DB8::5]:2222', ['2001:db8::5']],
  ['2001:db8::5', ['2001:db8::5']],
  ['2001:db8::[1:2]', ['2001:db8::1', '2001:db8::2']],
])('%s names its hosts', (pattern, names) => {
  expect(Object.keys(read(`[nodes]\n${pattern}\n`))).toEqual(names)
})

test('variables apply in the order that Ansible gives them', () => {
  const dir = writeFiles(scratch(), VARS_FOLDERS)
  expect(read(LAYERED_INI, { dir })).toMatchObject({
    loose: { target: '192.0.2.9', user: 'stray', port: 1 },
    w08: { user: 'site', port: 3 },
    w10: { port: 4 },
    w09: { target: 'w09.example' },
    'rc-2': { port: 2022 },
    pinned: { user: 'quoted', port: 2200 },
    filed: { target: '192.0.2.6', port: 6 },
    foldered: { user: 'from-folder' },
  })
  expect(read(LAYERED_YAML, { dir })).toMatchObject({
    w3: { target: 'second.example', user: 'deep', port: 7 },
    w5: { port: 8 },
    foldered: { target: '192.0.2.5', user: 'from-folder', port: 9 },
  })
})

test('a Kubespray inventory gives roles, SANs and the bastion, and names what is no node', () => {
  const inventory = parseInventory(
    `localhost ansible_connection=local
[kube-master]
m1 ansible_ssh_host=192.0.2.1 ip="{{ ansible_ssh_host }}" ip6=2001:DB8::1 ansible_ssh_private_key_file=~/.ssh/k
[etcd]
m1
e1 ansible_host={{ later }}
[kube_node]
m1
w1 ansible_user=ops ansible_become=yes
win ansible_connection=winrm
[bastion]
bastion ansible_host=2001:db8::9 ansible_user=jump ansible_port=2200
`,
    'hosts',
  )
  const bastion = 'jump@[2001:db8::9]:2200'
  expect(byName(inventory)).toEqual({
    m1: {
      target: '192.0.2.1',
      role: 'control-plane',
      extraSans: ['192.0.2.1', '2001:db8::1'],
      identity: '~/.ssh/k',
      bastion,
    },
    w1: { role: 'worker', user: 'ops', sudo: true, bastion },
  })
  expect(inventory.passedOver.map(({ name }) => name)).toEqual(['localhost', 'e1', 'win', 'bastion'])
})

test.each([
  ['[master]\na\n[node]\nb', 'control-plane', 'worker'],
  ['[rke2_servers]\na\n[rke2_cluster]\nb', 'control-plane', undefined],
  ['[x]\na\n[Control-Plane:children]\nx\n[worker_nodes]\nb', 'control-plane', 'worker'],
  ['[servers]\na\n[nodes]\na\nb', undefined, undefined],
  ['[db_master]\na\n[nodes]\na\n[workers]\nb', undefined, 'worker'],
])('the roles in %j', (text, a, b) => {
  expect(Object.values(read(text)).map(({ role }) => role)).toEqual([a, b])
})

test.each([
  ['-o StrictHostKeyChecking=no -o ProxyJump=ops@jump.example:2200', 'ops@jump.example:2200'],
  ['-J jump.example', 'jump.example'],
  ['-o ProxyCommand="ssh -W %h:%p -q -p 2200 ops@jump.example"', 'ops@jump.example:2200'],
  ['-J one.example,two.example', undefined],
  ['-o ProxyCommand="sshpass -p hunter2 ssh -W %h:%p jump.example"', undefined],
])('the jump host in %s', (options, bastion) => {
  const text = `a\n[all:vars]\nansible_ssh_common_args='${options}'\n`
  if (bastion) expect(read(text)).toEqual({ a: { bastion } })
  else expect(() => read(text)).toThrow(/^hosts, line 3: the proxy (?!.*hunter2)/)
})

test('what Vault encrypted matters only where it is needed, and a flag can stand in for it', () => {
  const dir = writeFiles(scratch(), { 'group_vars/all/vault.yml': '$ANSIBLE_VAULT;1.1;AES256\n6162\n' })
  const sealed = (name) =>
    `all:\n  hosts:\n    a:\n      ${name}: !vault |\n        $ANSIBLE_VAULT;1.1;AES256\n        61\n`
  const { nodes, notices } = parseInventory(sealed('ansible_password'), 'hosts', { dir })
  expect(nodes[0].fields).toEqual({})
  expect(notices).toEqual([expect.stringContaining(join(dir, 'group_vars/all/vault.yml'))])
  expect(() => read(sealed('ansible_user'))).toThrow('line 4: ansible_user of "a" is encrypted')
  expect(read(sealed('ansible_user'), { defaults: { user: 'ops' } })).toEqual({ a: {} })
})

test.each([
  ['localhost ansible_connection=local\n[k8s_nodes]\na', ['a']],
  ['localhost ansible_connection=local\na', ['a']],
  ['a ansible_connection=local', ['a']],
  ['a ansible_connection=local\n[kube_control_plane]\na\n[kube_node]\nb', ['a', 'b']],
])('a local host is a node only alone or in a role group: %j', (text, names) => {
  expect(Object.keys(read(text))).toEqual(names)
})

test.each([
  ['[servers]\na\n[agents]\nb', [/no group was recognised/, /were skipped/]],
  ['[prod_masters]\na\n[prod_workers]\nb', [/no group was recognised/]],
  ['[masters]\na\n[db]\nb', [/were skipped.*child of kube_node/]],
  ['[k3s_server]\na\n[agents]\nb', []],
  ['a ansible_user=ops', []],
])('the warnings about the groups in %j', (text, warnings) => {
  expect(parseInventory(text, 'hosts').notices).toEqual(warnings.map((each) => expect.stringMatching(each)))
})

test('a template may name the short host name', () => {
  expect(read('a.example ansible_host="{{ inventory_hostname_short }}.lan"')).toEqual({
    'a.example': { target: 'a.lan' },
  })
})
