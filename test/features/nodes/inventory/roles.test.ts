import { expect, test } from 'vitest'
import { parseInventory } from '../../../../src/features/nodes/inventory/read.js'

/** "a=control-plane b=node": a node with no stated role is "node", and a host that was passed over is "-". */
function rolesIn(text) {
  const { nodes, passedOver } = parseInventory(text, 'hosts')
  const roles = nodes.map(({ name, fields }) => `${name}=${fields.role ?? 'node'}`)
  return [...roles, ...passedOver.map(({ name }) => `${name}=-`)].sort().join(' ')
}

test.each([
  ['[controller]\na\n[workers]\nb', 'a=- b=worker'],
  ['[servers]\na\n[workers]\nb', 'a=- b=worker'],
  ['[server]\na\n[agent]\nb', 'a=- b=worker'],
  ['[k8s_servers]\na\n[k8s_workers]\nb', 'a=node b=worker'],
  ['[controller]\na\n[workers]\nb\n[k8s:children]\ncontroller\nworkers', 'a=node b=worker'],
  ['[controller]\na\n[workers]\na\nb', 'a=node b=worker'],
  ['[servers]\na\nb\n[master]\na\n[node]\nb\n[k3s_cluster:children]\nmaster\nnode', 'a=control-plane b=worker'],
  ['[k3s_servers]\na\nb\n[k3s_master]\na\n[k3s_node]\nb', 'a=control-plane b=worker'],
  ['[k3s_server]\na\n[master]\nb', 'a=control-plane b=-'],
  ['[kube_control_plane]\na\n[master]\nb', 'a=control-plane b=-'],
  ['[master]\na\n[minion]\nb\n[kube_node]\nc', 'a=- b=- c=node'],
  ['[kube_control_plane]\na\n[kube_node]\nb\n[master]\nb', 'a=control-plane b=worker'],
  ['[master]\na\n[mysql:children]\nmaster\n[k8s_cluster]\nb', 'a=- b=node'],
  ['[master]\na\n[mysql:children]\nmaster\n[k8s_workers]\nb', 'a=- b=worker'],
  ['[master]\na\n[replicas]\nb\n[k8s_workers]\nc', 'a=- b=- c=worker'],
  ['[master]\na\n[slave]\nb\n[kube_node]\nc', 'a=- b=- c=node'],
  ['[k8s_prod_masters]\na\n[prod_k8s_workers]\nb\n[harbor]\nh', 'a=node b=worker h=-'],
  ['{"controller": {"hosts": ["a"]}, "workers": {"hosts": ["b"]}}', 'a=- b=worker'],
])('a name that other software uses too gives no host the CA key: %j', (text, roles) => {
  expect(rolesIn(text)).toBe(roles)
})

test.each([
  ['[server]\na\n[agent]\nb\n[k3s_cluster:children]\nserver\nagent', 'a=control-plane b=worker'],
  ['[server]\na\n[agent]\n[k3s_cluster:children]\nserver\nagent', 'a=control-plane'],
  ['[controller]\na\n[worker]\nb\n[k0s:children]\ncontroller\nworker', 'a=control-plane b=worker'],
  ['[master]\na\n[node]\nb\n[k3s_cluster:children]\nmaster\nnode', 'a=control-plane b=worker'],
  ['[controller]\na\n[control_plane:children]\ncontroller\n[kube_node]\nb', 'a=control-plane b=worker'],
  [
    '[k8s_master]\na\n[k8s_gpu_workers]\nb\n[k8s_nfs_servers]\nc\n[non_k8s_workers]\nd',
    'a=control-plane b=worker c=- d=-',
  ],
  ['[masters]\na\n[slaves]\nb\n[cluster:children]\nmasters\nslaves', 'a=control-plane b=worker'],
  ['[k8s_masters]\na\n[workers]\nb', 'a=control-plane b=worker'],
  ['[masters]\na\n[k8s_nodes]\na\nb', 'a=control-plane b=worker'],
  ['a\nb\n[kube_control_plane]\n[kube_node]', 'a=node b=node'],
  ['[rack1]\na\n[rack2]\nb', 'a=node b=node'],
])('a group that Kubernetes is known to own gives its role: %j', (text, roles) => {
  expect(rolesIn(text)).toBe(roles)
})

test('beside Kubernetes groups, other hosts are passed over, and are not pruned', () => {
  const text = 'loose\n[kube_master]\na\n[kube_node]\nb\n[harbor]\nh\n[ex_lb]\nl\nb\n[agents]\nz\n'
  expect(rolesIn(text)).toBe('a=control-plane b=worker h=- l=- loose=- z=-')
  expect(parseInventory(text, 'hosts').passedOver).toContainEqual({
    name: 'h',
    reason: 'in no Kubernetes group: harbor',
    mayBeNode: true,
  })
})

test.each(['controller', 'server', 'etcd', 'lb'])('a table may not give the role %s', (role) => {
  expect(() => rolesIn(`name,Node Role\na,${role}\nb,worker`)).toThrow(`line 2: role "${role}"`)
})
