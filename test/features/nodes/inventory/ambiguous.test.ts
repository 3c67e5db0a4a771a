import { expect, test } from 'vitest'
import { parseInventory } from '../../../../src/features/nodes/inventory/read.js'

const withArguments = (text) => `[kube_node]\nw1 ansible_ssh_common_args="${text}"\n`

test.each([
  ['VM Name,Node,IP\nw1,pve1,192.0.2.1\n', /the column "Node" may not be the node's name/],
  ['Server,Host,IP\nw1,esx1,192.0.2.1\n', /the column "Host" may not be the node's name/],
  ['Name,IP,SAN\nw1,192.0.2.1,netapp01\n', /line 2: SAN "netapp01" may not be a name for the certificate/],
  ['Name,IP,Switch,Port\nw1,192.0.2.1,sw1,12\n', /the column "Port" may not be the node's port/],
  [withArguments('-F ssh-bastion.conf'), /line 2: -F in ansible_ssh_common_args/],
  [withArguments('-o Port=2222'), /-oPort in/],
  [withArguments('-oHostName=192.0.2.9'), /-oHostName in/],
])('%j is refused, not read on a guess', (text, cause) => {
  expect(() => parseInventory(text, 'hosts')).toThrow(cause)
})

test.each([
  ['Name,VM,Node,IP\nw1,101,pve1,192.0.2.1\n', { target: '192.0.2.1' }],
  ['Name,Server,Host\nw1,R640,192.0.2.1\n', { target: '192.0.2.1' }],
  ['Name,SAN\nw1,w1.example.com\n', { extraSans: ['w1.example.com'] }],
  ['Name,Switch,Port,SSH port\nw1,sw1,12,2222\n', { port: 2222 }],
  [withArguments("-F /dev/null -o ProxyCommand='ssh -W %h:%p -p 22 jump'"), { bastion: 'jump:22' }],
])('%j is clear', (text, fields) => {
  expect(parseInventory(text, 'hosts').nodes).toMatchObject([{ name: 'w1', fields }])
})
