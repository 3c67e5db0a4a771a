import { expect, test } from 'vitest'
import { chooseRollback } from '../../../src/features/cluster-certs/rollback/choose.js'
import { DAY } from '../../../src/lib/duration.js'
import { CA, newCa, newPair } from './files/scene.js'

const certificate = (options = {}) => newPair(options).certificate
const [EARLIER, RENEWED] = [certificate(), certificate()]

function choose({
  earlier = EARLIER,
  renewed = RENEWED,
  chain = [renewed],
  keyMatches = true,
  clockSkewMs = 0,
  targets = [],
  sent = [],
}) {
  const pki = { facts: { clockSkewMs }, cas: [{ name: 'ca', certificates: [CA.certificate] }] }
  const leaf = { name: 'apiserver', ca: 'ca', chain }
  const pair = {
    leaf,
    chain: earlier ? [earlier, ...sent] : [],
    keyPath: '/key',
    keyMatches,
    replacedBy: renewed.fingerprint,
  }
  return chooseRollback(pki, [pair], targets, new Date())
}

test.for([
  ['the renewed one', {}, []],
  ['one that cannot be read', { chain: [] }, []],
  ['the renewed one, though a cross-certificate has expired', { sent: [certificate({ daysLeft: -1 })] }, []],
  ['one that lost a name', { earlier: certificate({ names: ['a', 'b'] }) }, [expect.stringContaining('for b too')]],
])('the earlier pair takes the place of %s', ([, scene, warnings]) => {
  expect(choose(scene)).toMatchObject({ replacements: [{ keyPath: '/key' }], warnings, refusal: undefined })
})

test('a leaf that has gone back already stays, with no error', () => {
  expect(choose({ chain: [EARLIER] })).toEqual({ replacements: [], warnings: [], refusal: undefined })
})

test.for([
  ['replaced since the last renewal', { chain: [certificate()] }],
  ['the earlier pair is damaged', { keyMatches: false }],
  ['the earlier pair is damaged', { earlier: null }],
  ['the earlier certificate has expired', { earlier: certificate({ daysLeft: -1 }) }],
  ['the earlier certificate has expired', { clockSkewMs: 31 * DAY }],
  ['the earlier certificate is from another CA', { earlier: certificate({ ca: newCa() }) }],
  ['the earlier certificate lacks api.example.com', { renewed: certificate({ names: ['a', 'api.example.com'] }) }],
])('a leaf stays: %s', ([reason, scene]) => {
  const { replacements, refusal } = choose(scene)
  expect([replacements, refusal.message]).toEqual([[], `cannot roll back apiserver (${reason})`])
})
