import { expect, test } from 'vitest'
import { defaultDnsSuffixes } from '../../../../src/features/setup/join/dns-suffixes.js'
import { defaultAllowedCidrs } from '../../../../src/features/setup/join/subnets.js'

/** "cp 10.0.1.5/24 203.0.113.9": an address with a prefix is on an interface. The first word is the name. */
function nodeOf(line) {
  const [name, ...words] = line.split(' ')
  const all = words.map((word) => word.split('/'))
  const interfaces = all.filter(([, prefix]) => prefix).map(([address, prefix]) => ({ address, prefix: +prefix }))
  const addresses = all.map(([address]) => address)
  return { name, controlPlane: name === 'cp', internalIp: addresses[0], addresses, interfaces }
}

test.each([
  ['one subnet', ['cp 10.0.1.5/24', 'a 10.0.1.6'], [], '10.0.1.0/24', ''],
  ['a subnet in each zone', ['cp 10.0.1.5/24', 'a 10.0.32.6/20'], [], '10.0.1.0/24 10.0.32.0/20', ''],
  ['dual stack', ['cp 10.0.1.5/24 2001:db8:0:7::5/64'], [], '10.0.1.0/24 2001:db8:0:7::/64', ''],
  ['private addresses with no subnet', ['cp 10.128.0.5/32 fd20::5/128'], [], '10.128.0.0/24 fd20::/64', ''],
  ['a public address with no subnet', ['cp 203.0.113.9/32'], [], '203.0.113.9/32', '203.0.113.9'],
  ['an external address', ['cp 10.0.1.5/24 203.0.113.9'], [], '10.0.1.0/24 203.0.113.9/32', '203.0.113.9'],
  ['a second address', ['cp 10.0.1.5/24 172.16.0.5/16'], [], '10.0.1.0/24 172.16.0.5/32', '172.16.0.5'],
  ['a very wide subnet', ['cp 10.7.1.5/8 fd00:0:0:1::5/8'], [], '10.7.0.0/16 fd00:0:0:1::/64', ''],
  ["a worker's wider view of the subnet", ['a 10.0.1.6/16', 'cp 10.0.1.5/24'], [], '10.0.1.0/24', ''],
  ['a subnet around a known one', ['a 10.0.200.6/16', 'cp 10.0.1.5/24'], [], '10.0.1.0/24 10.0.128.0/17', ''],
  ['a subnet around the pods', ['cp 10.0.1.5/16'], ['10.0.64.0/18'], '10.0.0.0/18', ''],
  ['a node among the pods', ['cp 192.168.1.5/24'], ['192.168.0.0/16'], '192.168.1.5/32', '192.168.1.5'],
  ['addresses that no node can have', ['a 169.254.7.7/16 fe80::1/64 127.0.0.1/8'], [], '', ''],
])('the allowed ranges with %s', (_, lines, reserved, cidrs, single) => {
  const found = defaultAllowedCidrs(lines.map(nodeOf), reserved)
  expect([found.cidrs.join(' '), found.single.join(' ')]).toEqual([cidrs, single])
})

test.each([
  ['web-1', ['10.0.1.5', 'web-1'], []],
  ['web-1', ['web-1.europe-west1-b.c.shop.internal'], ['europe-west1-b.c.shop.internal']],
  ['i-0abc', ['ip-10-0-1-5.ec2.internal'], ['ec2.internal']],
  ['web-1.example.com', ['web-1'], ['web-1']],
  ['web-1', ['web-1.example.com'], ['web-1.example.com']],
  ['web-1', ['com', 'example.com', 'internal', 'shop.internal'], []],
])('the Node %s with the names %j gives the suffixes %j', (name, addresses, suffixes) => {
  expect(defaultDnsSuffixes([{ name, addresses }]).suffixes).toEqual(suffixes)
})

test('what is allowed already is neither added again nor widened', () => {
  const nodes = ['cp 10.0.1.5/16 203.0.113.9', 'a 10.0.200.6/16'].map(nodeOf)
  expect(defaultAllowedCidrs(nodes, [], ['10.0.1.0/24', '203.0.113.0/24'])).toEqual({
    cidrs: ['10.0.128.0/17'],
    single: [],
  })
  expect(defaultDnsSuffixes([{ name: 'a', addresses: ['a.example.com'] }], ['example.com']).suffixes).toEqual([])
})
