import { describe, expect, it } from 'vitest'
import { formatCaRecord, parseCaRecord } from '../../../../src/features/cluster-certs/ca/record.js'
import { caRecordOf, writeCaRecord } from '../../../../src/features/cluster-certs/ca/store.js'
import { bundleFor, targetsOf } from '../../../../src/features/cluster-certs/ca/targets.js'
import { YEAR } from '../../../../src/lib/duration.js'
import { crossSign, makeCa } from '../../../../src/lib/x509/issue.js'
import { generateKey } from '../../../../src/lib/x509/keys.js'

const oldKey = await generateKey('p256')
const CAS = {
  old: makeCa(oldKey, { name: 'old', lifetimeMs: YEAR }),
  extended: makeCa(oldKey, { name: 'old', lifetimeMs: 2 * YEAR }),
  byHand: makeCa(oldKey, { name: 'old', lifetimeMs: 3 * YEAR }),
  next: makeCa(await generateKey('p256'), { name: 'next' }),
  other: makeCa(await generateKey('p256'), { name: 'other' }),
}
const { old, extended, byHand, next, other } = CAS
const cross = crossSign({ certificate: old, key: oldKey }, next)
const namesOf = (...cas) =>
  cas
    .flat()
    .map((ca) => Object.entries({ ...CAS, cross }).find(([, one]) => one.fingerprint === ca?.fingerprint)?.[0])
    .join(' ')

const pair = { name: 'ca', from: old, to: next, fromChain: [], toChain: [cross] }
const rotating = (stage, fields = {}, sequence = 1) => ({
  sequence,
  changes: [],
  rotation: { stage, path: 'cross-signed', began: '2030-01-01T00:00:00.000Z', cas: [pair], ...fields },
})
const after = (kind, fields = {}) => ({ sequence: 1, changes: [{ ...pair, kind, isComplete: true, ...fields }] })
const extension = after('extended', { to: extended, toChain: [] })

const holder = (certificates, caRecord, isClaim = false) => ({
  isClaim,
  node: { spec: { name: 'cp' }, run: async () => {} },
  pki: { pkiFolder: '/pki', cas: [{ name: 'ca', certificates }], caRecord },
})

describe('targetsOf', () => {
  it.each([
    // What, the record, then: trusted, dropped, served after the leaf, and the signer of CSRs.
    ['publishing', rotating('publishing'), 'old next', '', '', 'old'],
    ['overlap', rotating('overlap'), 'next old', '', 'cross', 'old'],
    ['retiring', rotating('retiring'), 'next', 'old', 'cross', 'old'],
    ['retiring, with no CSR left', rotating('retiring', { clientsRefused: true }), 'next', 'old', 'cross', ''],
    ['a theft', rotating('reissuing', { path: 'compromised' }), 'next', 'old', 'cross', 'old'],
    ['reverting', rotating('reverting'), 'old next', '', '', 'old'],
    ['withdrawing', rotating('withdrawing'), 'old', 'next', '', 'old'],
    ['a finished rotation', after('rotated'), 'next', 'old', 'cross', ''],
    ['an aborted rotation', after('aborted'), 'old', 'next', '', ''],
    ['an extension', extension, 'extended', '', '', ''],
  ])('%s', (_, record, ...expected) => {
    const [{ signer, alsoTrusted, dropped, servedChain, csrSigner }] = targetsOf(record)
    expect([namesOf(signer, alsoTrusted), namesOf(dropped), namesOf(servedChain), namesOf(csrSigner)]).toEqual(expected)
  })

  it('leaves out a cross-certificate that has expired', () => {
    expect(targetsOf(after('rotated'), new Date(Date.now() + 2 * YEAR))[0].servedChain).toEqual([])
  })

  it('keeps unrelated CAs in a bundle, after the signer', () => {
    expect(namesOf(bundleFor(targetsOf(extension)[0], [other, old]))).toBe('extended other')
    expect(namesOf(bundleFor(targetsOf(after('rotated'))[0], [extended, other, next]))).toBe('next other')
  })
})

describe('the stored record', () => {
  const text = formatCaRecord(rotating('overlap'))

  it.each([
    ['as written', text],
    ['with a BOM and CRLF', `\ufeff${text.replaceAll('\n', '\r\n')}`],
  ])('is read %s', (_, saved) => {
    expect(formatCaRecord(parseCaRecord(saved, 'record.json'))).toBe(text)
  })

  it.each([
    ['newer-format', '{"version": 2}'],
    ['bad-ca-record', ''],
    ['bad-ca-record', text.slice(0, -20)],
    ['bad-ca-record', text.replace('overlap', 'later')],
    ['bad-ca-record', text.replace('MII', 'MIX')],
    ['bad-ca-record', text + ' '.repeat(256 * 1024)],
  ])('is refused with %s (%#)', (code, saved) => {
    expect(parseCaRecord(saved, 'record.json')).toMatchObject({ code })
  })

  it('does not overwrite a later copy that it cannot believe', async () => {
    const members = [holder([old]), holder([old, next], rotating('overlap'), true)]
    await expect(writeCaRecord(members, extension)).rejects.toMatchObject({ code: 'unvouched-ca-record' })
  })

  it('drops both CAs of a rotation that was started over', async () => {
    const members = [holder([next, old], rotating('overlap')), holder([next, old], rotating('overlap', {}, 7))]
    const cas = [{ ...pair, from: next, to: other }]
    const record = await writeCaRecord(members, rotating('reissuing', { path: 'compromised', cas }))
    expect([record.sequence, namesOf(targetsOf(record)[0].dropped)]).toEqual([8, 'next old'])
    expect(members[1].pki.caRecord).toBe(record)
  })
})

describe('caRecordOf', () => {
  const both = [old, next]
  const [earlier, later] = [rotating('publishing'), rotating('reissuing', {}, 2)]

  it.each([
    ['the highest sequence', [holder(both, earlier), holder(both, later)], 'reissuing'],
    ["another's, for a control plane from a backup", [holder(both, earlier), holder(both, later, true)], 'reissuing'],
    ["another's, for a control plane that joined later", [holder(both), holder(both, later, true)], 'reissuing'],
    ['none that would add a CA on the word of a Node', [holder([old]), holder(both, later, true)], undefined],
    ['none for a CA that was replaced by hand', [holder([other], later)], undefined],
  ])('takes %s', (_, members, stage) => {
    expect(caRecordOf(members)?.rotation?.stage).toBe(stage)
  })

  it.each([
    ['the recorded extension of a CA', old, 'extended'],
    ['a later extension by hand', byHand, 'byHand'],
    ['nothing for a CA that was replaced by hand', other, ''],
  ])('aims at %s', (_, held, signer) => {
    expect(namesOf(targetsOf(caRecordOf([holder([held], extension)]))[0]?.signer)).toBe(signer)
  })
})
