// CAs with names of their own, as a rotation makes them.
import { generateKeyPairSync } from 'node:crypto'
import { DAY } from '../../../../src/lib/duration.js'
import { makeCa } from '../../../../src/lib/x509/issue.js'

function namedCa(name) {
  const key = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey
  return { key, certificate: makeCa(key, { name, now: new Date(Date.now() - 100 * DAY) }) }
}

export const OLD_CA = namedCa('kubernetes')
export const NEW_CA = namedCa('kubernetes-2')
export const OLD = OLD_CA.certificate
export const NEW = NEW_CA.certificate
export const EXTENDED = makeCa(OLD_CA.key, { name: 'kubernetes' })
export const EXPIRED = makeCa(OLD_CA.key, { name: 'kubernetes', lifetimeMs: DAY, now: new Date(Date.now() - 2 * DAY) })

/** `uses` are "COMPONENT FLAG". */
export function copyEdit(before, after, uses) {
  const readBy = uses.map((use) => ({ component: use.split(' ')[0], flag: use.split(' ')[1] }))
  const copy = { name: 'ca', path: '/ca.crt', storage: 'file', certificates: before, readBy }
  return { kind: 'copy', name: 'ca', copy, certificates: after }
}
