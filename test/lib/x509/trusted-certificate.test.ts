import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readPemFile } from '../../../src/core/folder/pem-file.js'
import { parseCertificates, toPem } from '../../../src/lib/x509/certificate.js'
import { readCertificatesAndKeys } from '../../../src/lib/x509/file-formats.js'
import { scratch } from '../../support/cli.js'
import { openssl, opensslKey } from '../../support/openssl.js'

const key = opensslKey()
const [pem, other] = ['a', 'b'].map((name) => String(openssl(`req -x509 -key key -subj /CN=${name}`, { key })))
const trusted = (options) => String(openssl(`x509 -in pem -trustout ${options}`.trim(), { pem }))
const material = (text) => toPem(readCertificatesAndKeys(Buffer.from(text), '').certificates)

function fromFile(text) {
  const path = join(scratch(), 'ca.pem')
  writeFileSync(path, text)
  return toPem(parseCertificates(readPemFile(path)))
}

test.each(['', '-addtrust serverAuth -addreject emailProtection -setalias corp', '-addtrust anyExtendedKeyUsage'])(
  "OpenSSL's TRUSTED CERTIFICATE is read as the certificate in it, in its place: %j",
  (options) => {
    const text = trusted(options) + other
    expect(text).toContain('BEGIN TRUSTED CERTIFICATE')
    expect([material(text), fromFile(text)]).toEqual([pem + other, pem + other])
  },
)

test('the old label X509 CERTIFICATE is read too', () => {
  expect(material(pem.replaceAll(' CERTIFICATE', ' X509 CERTIFICATE'))).toBe(pem)
})

test.each(['-addreject serverAuth', '-addtrust emailProtection'])('one that is distrusted stays so: %s', (options) => {
  expect(fromFile(trusted(options) + other)).toBe(other)
  expect(() => material(trusted(options) + key)).toThrow('not trusted for servers')
})
