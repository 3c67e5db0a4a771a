import { expect, test } from 'vitest'
import { readProof } from '../../../../src/features/cluster-certs/change/proof.js'

test.each([
  [{}, '192.0.2.2 --control-plane 2001:db8::3'],
  [{ user: 'ops' }, 'ops@192.0.2.2 --control-plane ops@2001:db8::3'],
  [{ user: 'ops', port: 2222 }, "ops@192.0.2.2:2222 --control-plane 'ops@[2001:db8::3]:2222'"],
])('the control planes that a quorum lacks are named with the login %o', (login, flags) => {
  const values = new Map(Object.entries({ lacks_peers: '1', missing_peers: '192.0.2.2:2380 [2001:db8::3]:2380' }))
  expect(readProof(values, [], login).error?.hint).toContain(`too: --control-plane ${flags}`)
})
