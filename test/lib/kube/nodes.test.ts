import fc from 'fast-check'
import { expect, test } from 'vitest'
import { InputError } from '../../../src/lib/errors.js'
import { readNode } from '../../../src/lib/kube/nodes.js'
import { nodeObject } from '../../support/api-server.js'

test('names and addresses are normalised, and what is neither is dropped', () => {
  const addresses = {
    ExternalIP: '198.51.100.7',
    InternalIP: ['not-an-ip', '192.0.2.010', '2001:DB8:0::7', '192.0.2.7'],
    Hostname: ['W1.', 'w1', '*.example.com', '$(reboot)', 7],
  }
  expect(readNode(nodeObject('W1', addresses))).toEqual({
    name: 'w1',
    controlPlane: false,
    windows: false,
    internalIp: '2001:db8::7',
    addresses: ['198.51.100.7', 'not-an-ip', '2001:db8::7', '192.0.2.7', 'w1'],
  })
})

test('at most 100 addresses are kept', () => {
  const InternalDNS = Array.from({ length: 500 }, (_, index) => `name${index}`)
  expect(readNode(nodeObject('w1', { InternalDNS })).addresses).toEqual(InternalDNS.slice(0, 100))
})

test.each([
  [{ 'node-role.kubernetes.io/control-plane': '' }, true, false],
  [{ 'node-role.kubernetes.io/master': 'true' }, true, false],
  // A kubelet can give itself a label such as this one, but none under node-role.kubernetes.io.
  [{ 'node.kubernetes.io/control-plane': '' }, false, false],
  [{ 'kubernetes.io/os': 'windows' }, false, true],
])('the labels %j', (labels, controlPlane, windows) => {
  expect(readNode(nodeObject('w1', {}, labels))).toMatchObject({ controlPlane, windows })
})

test.each([null, 'w1', {}, { kind: 'Pod', metadata: { name: 'w1' } }, nodeObject('a b')])('%j is refused', (item) => {
  expect(() => readNode(item)).toThrow(InputError)
})

test('labels and addresses of any shape do no harm', () => {
  const property = fc.property(fc.jsonValue(), fc.jsonValue(), (labels, addresses) => {
    expect(readNode({ metadata: { name: 'w1', labels }, status: { addresses } }).addresses).toEqual([])
  })
  fc.assert(property, { seed: 3 })
})
