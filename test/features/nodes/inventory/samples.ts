// One small fleet in every format, and Ansible inventories that use every rule.
import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { stringify } from 'yaml'
import { parseInventory } from '../../../../src/features/nodes/inventory/read.js'

export const byName = ({ nodes }) => Object.fromEntries(nodes.map(({ name, fields }) => [name, fields]))
export const read = (text, options = {}) => byName(parseInventory(text, 'hosts', options))

export function writeFiles(dir, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true })
    writeFileSync(join(dir, path), text)
  }
  return dir
}

export function kubeNode(name, internalIp, labels = {}, more = []) {
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: {
      annotations: { note: 'two lines\n- name: not-a-node\n' },
      labels: { 'kubernetes.io/os': 'linux', ...labels },
      managedFields: [{ fieldsV1: { 'f:status': { 'f:images': {} } }, manager: 'kubelet' }],
      name,
    },
    status: {
      addresses: [...(internalIp ? [{ address: internalIp, type: 'InternalIP' }] : []), ...more],
      images: [{ names: ['registry.example/pause:3.10', 'a"}]\\'], sizeBytes: 1 }],
      nodeInfo: { kubeletVersion: 'v1.34.0' },
    },
  }
}

export const CONTROL_PLANE = { 'node-role.kubernetes.io/control-plane': '' }
export const kubeList = (...items) => ({ apiVersion: 'v1', items, kind: 'List', metadata: { resourceVersion: '' } })
const nodes = kubeList(kubeNode('cp-1', '192.0.2.1', CONTROL_PLANE), kubeNode('w-1', '192.0.2.2'))

const claimed = {
  'cp-1': { target: '192.0.2.1', role: 'control-plane' },
  'w-1': { target: '192.0.2.2', role: 'worker' },
}
const fleet = {
  'cp-1': { ...claimed['cp-1'], user: 'ops', extraSans: ['198.51.100.1', '203.0.113.1'] },
  'w-1': { ...claimed['w-1'], user: 'ops', port: 2222 },
}

export const SAMPLES = {
  ini: [
    `[kube_control_plane]
cp-1 ansible_host=192.0.2.1 ip=198.51.100.1 access_ip=203.0.113.1
[kube_node]
w-1:2222 ansible_host=192.0.2.2
[all:vars]
ansible_user=ops
`,
    fleet,
  ],
  yaml: [
    `all:
  vars:
    ansible_user: ops
  children:
    masters:
      hosts:
        cp-1:
          ansible_host: 192.0.2.1
          ip: 198.51.100.1
          access_ip: 203.0.113.1
    workers:
      hosts:
        w-1: {ansible_host: 192.0.2.2, ansible_port: 2222}
`,
    fleet,
  ],
  'ansible-inventory JSON': [
    JSON.stringify(
      {
        _meta: {
          hostvars: {
            'cp-1': { ansible_host: '192.0.2.1', ansible_user: 'ops', ip: '198.51.100.1', access_ip: '203.0.113.1' },
            'w-1': { ansible_host: { __ansible_unsafe: '192.0.2.2' }, ansible_user: 'ops', ansible_port: 2222 },
          },
        },
        all: { children: ['ungrouped', 'k3s_cluster'] },
        k3s_cluster: { children: ['server', 'agent'] },
        server: { hosts: ['cp-1'] },
        agent: { hosts: ['w-1'] },
      },
      null,
      4,
    ),
    fleet,
  ],
  csv: [
    `name,target,role,user,port,extraSans
cp-1,192.0.2.1,control-plane,ops,,"198.51.100.1,203.0.113.1"
w-1,192.0.2.2,worker,ops,2222,
`,
    fleet,
  ],
  'kubectl JSON': [JSON.stringify(nodes, null, 4), claimed],
  'kubectl YAML': [stringify(nodes, { indentSeq: false }), claimed],
  list: [
    'cp-1\nops@w-[1:2]:2222\n',
    { 'cp-1': {}, 'w-1': { user: 'ops', port: 2222 }, 'w-2': { user: 'ops', port: 2222 } },
  ],
}

export const LAYERED_INI = `loose ansible_host='192.0.2.9' note="a # b" # ansible_user=commented
[2001:db8::7]:2207
2001:db8::8

[rack_a]
w[08:10]
r[a:e:2]-[1:2]:2022
pinned ansible_user="'quoted'" ansible_port=2200

[rack_b] # shares two hosts
w10
w09 ansible_host=w09.example

[urgent]
w09
[quiet]
w09

[site:children]
rack_a
rack_b
[region:children]
site
[outer]
filed
foldered ansible_user=inline

[all:vars]
ansible_user=everyone
ansible_port=1
[ungrouped:vars]
ansible_user=stray
[region:vars]
ansible_user=region
ansible_port=2
[site:vars]
ansible_user = "site"
[rack_a:vars]
ansible_port=3
[rack_b:vars]
ansible_port=4
[quiet:vars]
ansible_group_priority=9
ansible_host=ignored.example
[outer:vars]
ansible_port=5
`

export const LAYERED_YAML = `all:
  vars: &login
    ansible_user: everyone
    ansible_port: 1
  hosts:
    loose:
    filed:
  children:
    zone:
      vars: {ansible_user: zone}
      children:
        deep:
          vars: {ansible_user: deep}
          hosts:
            w[1:5:2]:
            "db:2200":
    early:
      vars: {ansible_port: 7, ansible_group_priority: 2}
      hosts: {w1: , w3: }
    late:
      vars: {ansible_port: 8, ansible_user: late}
      hosts:
        w3:
        w5:
        foldered:
          <<: *login
          ansible_host: 192.0.2.5
          ansible_port: "9"
`

export const VARS_FOLDERS = {
  'group_vars/outer.yml': 'ansible_port: 6\n',
  'group_vars/zone/10-first.yml': 'ansible_host: first.example\n',
  'group_vars/zone/20-second': 'ansible_host: second.example\n',
  'group_vars/zone/30-notes.txt': 'ansible_host: never.example\n',
  'host_vars/filed.json': '{"ansible_host": "192.0.2.6"}',
  'host_vars/foldered/more/login.yaml': 'ansible_user: from-folder\n',
}
