import { generateKeyPairSync, sign } from 'node:crypto'
import forge from 'node-forge'

export interface Pair {
  cert: string
  key: string
}

const { asn1 } = forge
const { Type, Class } = asn1
type Value = forge.asn1.Asn1
const YEAR = 365 * 86_400_000

const value = (type: number, content: string | Value[], tagClass = Class.UNIVERSAL): Value =>
  asn1.create(tagClass, type, Array.isArray(content), content)
const sequence = (...items: Value[]): Value => value(Type.SEQUENCE, items)
const oid = (id: string): Value => value(Type.OID, asn1.oidToDer(id).getBytes())
const time = (at: number): Value => value(Type.UTCTIME, asn1.dateToUtcTime(new Date(at)))
const der = (item: Value): Buffer => Buffer.from(asn1.toDer(item).getBytes(), 'latin1')

/** What a kubelet makes for itself: a year's certificate for its host name, which nobody can verify. */
export function selfSigned(host: string): Pair {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
  const now = Date.now()
  const ecdsaWithSha256 = sequence(oid('1.2.840.10045.4.3.2'))
  const commonName = sequence(oid('2.5.4.3'), value(Type.UTF8, `${host}@${Math.floor(now / 1000)}`))
  const name = sequence(value(Type.SET, [commonName]))
  const sans = der(sequence(value(2, host, Class.CONTEXT_SPECIFIC))).toString('latin1')
  const body = sequence(
    value(0, [value(Type.INTEGER, '\x02')], Class.CONTEXT_SPECIFIC),
    value(Type.INTEGER, '\x02'),
    ecdsaWithSha256,
    name,
    sequence(time(now - 3_600_000), time(now + YEAR)),
    name,
    asn1.fromDer(publicKey.export({ type: 'spki', format: 'der' }).toString('latin1')),
    value(3, [sequence(sequence(oid('2.5.29.17'), value(Type.OCTETSTRING, sans)))], Class.CONTEXT_SPECIFIC),
  )
  const signature = value(Type.BITSTRING, `\0${sign('sha256', der(body), privateKey).toString('latin1')}`)
  const lines = der(sequence(body, ecdsaWithSha256, signature))
    .toString('base64')
    .replace(/.{1,64}/g, '$&\n')
  return {
    cert: `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`,
    key: privateKey.export({ type: 'sec1', format: 'pem' }).toString(),
  }
}
