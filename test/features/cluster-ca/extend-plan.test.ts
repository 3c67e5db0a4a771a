import { describe, expect, test } from 'vitest'
import {
  casToExtend,
  earliestOf,
  withExtension,
  withPublished,
  withReopened,
} from '../../../src/features/cluster-ca/extend/plan.js'
import { caResults, extendReport } from '../../../src/features/cluster-ca/extend/report.js'
import { targetsOf } from '../../../src/features/cluster-certs/ca/targets.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { CertletError, interruptedError } from '../../../src/lib/errors.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { CA_EXTENSIONS, opensslCertificate, opensslKey } from '../../support/openssl.js'

const key = opensslKey()
const makeCa = (subject, days, options = {}) =>
  parseCertificates(opensslCertificate({ subject, days, extensions: CA_EXTENSIONS, ...options }).pem)[0]
const [old, extended, further] = [30, 365, 3650].map((days) => makeCa('/CN=kubernetes', days, { key }))
const fresh = makeCa('/CN=kubernetes-new', 3650)

const inDays = (days) => new Date(Date.now() + days * DAY)
const ca = (certificate) => ({ name: 'ca', certificate })
const underWay = withExtension(undefined, { ...ca(old), extended }, YEAR)
const finished = withPublished(underWay, true)
const pair = { name: 'ca', from: old, to: fresh, fromChain: [], toChain: [] }
const rotating = { sequence: 1, changes: [], rotation: { stage: 'overlap', path: 'cross-signed', cas: [pair] } }

test.each([
  ['a CA that ends earlier', old, undefined, YEAR, 0, true],
  ['an expired CA', old, undefined, YEAR, 40, true],
  ['a CA that ends later', old, undefined, 10 * DAY, 0, false],
  ['an unfinished extension, with the same lifetime', old, underWay, YEAR, 20, false],
  ['the same, once it has itself expired', old, underWay, YEAR, 400, true],
  ['an unfinished extension, with a shorter lifetime', old, underWay, 100 * DAY, 0, false],
  ['an unfinished extension, with a longer lifetime', old, underWay, 2 * YEAR, 0, true],
  ['the same command a day later', extended, finished, YEAR, 1, false],
  ['the same command a month later', extended, finished, YEAR, 30, true],
  ['a month later, with a worker still off', extended, withPublished(underWay, false), YEAR, 30, true],
])('whether to sign: %s', (_, held, record, lifetimeMs, days, isSigned) => {
  expect(casToExtend([ca(held)], record, lifetimeMs, inDays(days))).toEqual(isSigned ? [ca(held)] : [])
})

describe('the record', () => {
  test('pods keep the deadline of the last certificate that was published', () => {
    const next = (record) => withExtension(record, { ...ca(extended), extended: further }, 10 * YEAR).changes
    expect(next(underWay)).toMatchObject([{ from: old, to: further, isComplete: false }])
    expect(next(finished)).toMatchObject([{ from: extended, to: further }])
    expect(next(finished)[0].publishedAt).toBeUndefined()
  })

  test('a later run does not move the time of publication', () => {
    const first = withPublished(underWay, false, inDays(0))
    expect(withPublished(first, true, inDays(5)).changes).toEqual([{ ...first.changes[0], isComplete: true }])
  })

  test('an extension begins again if any control plane is back on the earlier certificate', () => {
    const reopened = (held) => withReopened(finished, [earliestOf(ca(extended), held)])
    expect(reopened([extended, fresh])).toEqual(finished)
    expect(reopened([extended, old])).toEqual(underWay)
  })

  test("an earlier rotation's cross-certificate is still served", () => {
    const changes = [{ ...pair, from: fresh, to: old, toChain: [further], kind: 'rotated', isComplete: true }]
    const record = withExtension({ sequence: 4, changes }, { ...ca(old), extended }, YEAR)
    expect(targetsOf(record)).toMatchObject([{ signer: extended, servedChain: [further] }])
  })
})

describe('during a rotation', () => {
  test('it is refused while no CA has expired', () => {
    expect(() => casToExtend([ca(fresh)], rotating, YEAR)).toThrow('under way')
  })

  test('only the expired CA is extended, the rotation keeps its stage, and a second run may continue', () => {
    const now = inDays(40)
    expect(casToExtend([ca(fresh)], rotating, 20 * YEAR, now)).toEqual([ca(old)])
    const record = withExtension(rotating, { ...ca(old), extended }, YEAR, now)
    expect(targetsOf(record, now)).toMatchObject([{ signer: fresh, alsoTrusted: [extended], csrSigner: extended }])
    expect(casToExtend([ca(fresh)], record, YEAR, now)).toEqual([])
  })
})

describe('the report', () => {
  const reportOf = (node, fields = {}) => ({
    nodes: [{ name: 'n1', outcome: 'changed', ...node }],
    notices: [],
    cas: caResults([ca(old), { name: 'etcd-ca', certificate: fresh }], underWay),
    ...fields,
  })

  test('stale pods have their deadline, and are no failure', () => {
    const stalePods = { names: ['shop/web'], deadline: old.notAfter }
    const { json, text, failed } = extendReport(reportOf({}, { stalePods }), false)
    expect(failed).toBe(false)
    expect(json).toMatchObject({
      cas: [
        { name: 'kubernetes', outcome: 'extended', notAfter: extended.notAfter.toISOString() },
        { name: 'etcd', outcome: 'unchanged', previousNotAfter: null },
      ],
      pods: [{ name: 'shop/web', status: 'stale', deadline: old.notAfter.toISOString() }],
    })
    expect(text).toMatch(/1 stale pod .*shop\/web\n.*before .*\(in 30d\)/)
  })

  test('an interrupt is a failure, with one line on how to go on', () => {
    const { json, text, failed } = extendReport(reportOf({}, { error: interruptedError() }), false)
    expect([failed, json.error.code, text.match(/again/g).length]).toEqual([true, 'interrupted', 1])
  })

  test('a CA is not called extended while a node lacks it', () => {
    const error = new CertletError('unreachable', 'no answer', 'Start it.')
    const { json, failed } = extendReport(reportOf({ outcome: 'failed', error }), false)
    expect([failed, json.cas[0].outcome]).toEqual([true, 'unfinished'])
  })
})
