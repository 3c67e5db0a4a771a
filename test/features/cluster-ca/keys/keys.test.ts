import { existsSync, readdirSync, statSync } from 'node:fs'
import { describe, expect, it } from 'vitest'
import { distributeKeys } from '../../../../src/features/cluster-ca/keys/distribute.js'
import { extendedCa } from '../../../../src/features/cluster-ca/keys/extend.js'
import { makeCas } from '../../../../src/features/cluster-ca/keys/make.js'
import { refuseUnreplaceable } from '../../../../src/features/cluster-ca/keys/present.js'
import { findTokenKeyOf } from '../../../../src/features/cluster-ca/keys/token-keys.js'
import { keptKeyPath, keptNameOf } from '../../../../src/features/cluster-certs/ca/record.js'
import { ControlPlaneAuthority } from '../../../../src/features/cluster-certs/issue/authority.js'
import { DAY, YEAR } from '../../../../src/lib/duration.js'
import { hasClusterCaName } from '../../../../src/lib/x509/ca-identity.js'
import { parseCertificates } from '../../../../src/lib/x509/certificate.js'
import { connectionLost, SHELLS } from '../../../support/local-node.js'
import { openssl, opensslCertificate, opensslText, opensslVerify, tryOpenssl } from '../../../support/openssl.js'
import { makeCa, PKI } from '../../cluster-certs/issue-fixtures.js'
import { controlPlane, KEPT, oldKubeadmCa, tracesOf } from './fixtures.js'

const old = oldKubeadmCa()
const other = makeCa({ subject: '/CN=other' })
const PLAIN = { compromised: false }
const certificateOf = ({ pem }) => parseCertificates(pem)[0]
const pair = { name: 'ca', from: certificateOf(old), to: certificateOf(other), fromChain: [], toChain: [] }

/** A control plane as `makeCas` leaves it. */
async function maker(options = {}) {
  const member = await controlPlane('cp-1', old, options)
  member.write(keptKeyPath(member.pki, pair.to), other.key)
  member.pki.keptKeys = [keptNameOf(pair.to)]
  return member
}

describe('extendedCa', () => {
  it('changes only the end date and the signature, of a CA that has expired too', async () => {
    const expired = oldKubeadmCa({ key: old.key, days: -1 })
    const member = await controlPlane('cp-1', expired)
    const { pem, notAfter } = await extendedCa(certificateOf(expired), YEAR, new ControlPlaneAuthority([member]))
    const body = (text) => opensslText(text).replace(/Not After.*|Signature Value:[\s\S]*/g, '')
    expect(body(pem)).toBe(body(expired.pem))
    expect(Math.round((notAfter.getTime() - Date.now()) / DAY)).toBe(YEAR / DAY)
    const leaf = opensslCertificate({ subject: '/CN=leaf', issuer: old }).pem
    expect(opensslVerify(leaf, pem, { strict: false })).toBe('OK')
    expect(tryOpenssl('verify -check_ss_sig -CAfile pem pem', { pem }).ok).toBe(true)
  })
})

describe('a new CA', () => {
  it('is made on one control plane and reaches another, with no key in the clear on the way', async () => {
    const members = [
      await controlPlane('cp-1', old),
      await controlPlane('cp-2', old, { isClaim: true, shell: SHELLS.at(-1) }),
    ]
    const [made] = await makeCas(members, ['ca'], YEAR)
    await distributeKeys(members, [made], PLAIN)

    const [first, second] = members
    const key = second.read(keptKeyPath(second.pki, made.to))
    expect(key).toBe(first.read(keptKeyPath(first.pki, made.to)))
    expect(statSync(second.root + keptKeyPath(second.pki, made.to)).mode & 0o777).toBe(0o600)
    expect(second.kept()).toEqual(
      [made.from, made.to].flatMap((ca) => [`${keptNameOf(ca)}.crt`, `${keptNameOf(ca)}.key`]).sort(),
    )
    expect(readdirSync(`${first.root}${PKI}/certlet`)).toEqual(['ca'])

    // With no private key of any kind in the traffic, the operator cannot open the ciphertext either.
    const traffic = members.flatMap((member) => member.traffic).join('')
    expect(traffic).toContain('sealed_key=')
    expect(traffic).not.toContain('PRIVATE KEY-----')
    const joined = traffic.replace(/\s/g, '')
    for (const pem of [old.key, key]) {
      expect(tracesOf(pem).some((trace) => pem.replace(/\s/g, '').includes(trace))).toBe(true)
      for (const trace of tracesOf(pem)) expect(joined).not.toContain(trace)
    }
    const offered = (member) =>
      /sealing-key\n([\s\S]*?END PUBLIC KEY)/.exec(member.traffic.filter((text) => !text.startsWith('{')).join(''))[1]
    expect(first.traffic.join('')).toContain(`peer_key='${offered(second)}`)

    expect(made.to.subject).toMatch(/^CN=kubernetes-\d{8}-[\da-f]{4}$/)
    expect(hasClusterCaName(made.to)).toBe(true)
    const extensions = ['extendedKeyUsage=serverAuth,clientAuth']
    const leaf = opensslCertificate({ subject: '/CN=leaf', issuer: { pem: made.to.pem, key }, extensions }).pem
    const chain = leaf + made.toChain[0].pem
    for (const trusted of [old.pem, made.to.pem, old.pem + made.to.pem])
      expect(opensslVerify(chain, trusted, { strict: false })).toBe('OK')
    const asClient = tryOpenssl('verify -CAfile ca -untrusted chain -purpose sslclient chain', { ca: old.pem, chain })
    expect(asClient.stderr).toMatch(/unsuitable|unsupported/)
  })

  it('keeps name constraints, has no cross-certificate under path length 0, and replaces the key of a killed run', async () => {
    const constraints = 'nameConstraints=critical,permitted;DNS:.example.com'
    const limited = makeCa({ extensions: ['basicConstraints=critical,CA:TRUE,pathlen:0', constraints] })
    const member = await controlPlane('cp-1', limited)
    member.write(keptKeyPath(member.pki, pair.to), other.key)
    member.pki.keptKeys = [keptNameOf(pair.to)]
    const [{ to, toChain }] = await makeCas([member], ['ca'], YEAR)
    expect(openssl('x509 -noout -ext basicConstraints,nameConstraints -in pem', { pem: to.pem })).toMatch(
      /pathlen:1[\s\S]*critical\s+Permitted:\s+DNS:.example.com/,
    )
    expect(toChain).toEqual([])
    expect(member.kept()).toEqual([`${keptNameOf(to)}.crt`, `${keptNameOf(to)}.key`])
  })
})

describe('distributeKeys', () => {
  it('sends nothing to a host that only says that it has the present key, or that has none', async () => {
    const first = await maker()
    const liar = await controlPlane('liar', old, {
      meddle: async (script, send) => send(script.replace(/^open_kept_folder &&[\s\S]*(?=\nsection end)/m, ':')),
      caKey: other.key,
    })
    await expect(distributeKeys([first, liar], [pair], PLAIN)).rejects.toMatchObject({ code: 'ca-key-unproven' })
    const keyless = await controlPlane('keyless', old, { caKey: '' })
    await distributeKeys([first, keyless], [pair], PLAIN)
    expect(keyless.traffic).toEqual([])
    expect(first.traffic.join('')).not.toContain('peer_key=')
  })

  it('sends nothing after a theft while a Node alone names a control plane', async () => {
    const members = [await maker(), await controlPlane('cp-2', old, { isClaim: true })]
    await expect(distributeKeys(members, [pair], { compromised: true })).rejects.toThrow('name cp-2 as a control plane')
    expect(existsSync(members[1].root + KEPT)).toBe(false)
  })

  it('lets a rotation whose new key is lost go back, but not on', async () => {
    const members = [await controlPlane('cp-1', old)]
    await distributeKeys(members, [pair], { ...PLAIN, aborting: true })
    await expect(distributeKeys(members, [pair], PLAIN)).rejects.toMatchObject({ code: 'ca-key-lost' })
  })

  it('survives the loss of the reply to the script that received the key', async () => {
    let isLost = false
    const meddle = async (script, send) => {
      const result = await send(script)
      if (isLost || !script.includes('sealed_key=')) return result
      isLost = true
      throw connectionLost()
    }
    const second = await controlPlane('cp-2', old, { meddle })
    await distributeKeys([await maker(), second], [pair], PLAIN)
    expect([isLost, second.read(keptKeyPath(second.pki, pair.to))]).toEqual([true, other.key])
  })
})

describe('refuseUnreplaceable', () => {
  const tokenFlags = new Map([['service-account-key-file', `${PKI}/ca.key`]])
  const changed = (fields) => ({ ...pair.from, publicKey: pair.from.publicKey, ...fields })
  const file = (fields) => ({
    name: 'ca',
    path: `${PKI}/ca.crt`,
    certificates: [pair.from],
    key: { path: `${PKI}/ca.key`, matches: true },
    ...fields,
  })

  it.each([
    ['no-such-ca', { cas: [] }, true],
    ['external-ca', { cas: [file({ key: undefined })] }, true],
    ['ca-key-mismatch', { cas: [file({ key: { path: 'ca.key', matches: false } })] }, true],
    ['ca-not-self-signed', { cas: [file({ certificates: [changed({ issuerDer: pair.to.subjectDer })] })] }, true],
    ['shared-key', { components: [{ flags: tokenFlags }] }, true],
    ['ca-expired', { cas: [file({ certificates: [changed({ notAfter: new Date(0) })] })] }, false],
    ['cannot-cross-sign', { cas: [file({ certificates: [changed({ pathLength: 0 })] })] }, false],
  ])('refuses with %s', (code, fields, afterTheftToo) => {
    const pki = { facts: { hasOpenssl: true }, cas: [file({})], components: [], keptKeys: [], ...fields }
    const spec = { name: 'cp-1' }
    const refuse = (compromised) => () => refuseUnreplaceable([{ spec, node: { spec }, pki }], ['ca'], { compromised })
    expect(refuse(false)).toThrow(expect.objectContaining({ code }))
    if (afterTheftToo) expect(refuse(true)).toThrow(expect.objectContaining({ code }))
    else expect(refuse(true)).not.toThrow()
  })
})

it("finds a service-account key that is a copy of a CA's key", async () => {
  const member = await controlPlane('cp-1', old)
  member.write(`${PKI}/sa.key`, old.key)
  member.pki.components = [{ flags: new Map([['service-account-signing-key-file', `${PKI}/sa.key`]]) }]
  expect(await findTokenKeyOf(member, [pair.from])).toBe(`${PKI}/sa.key`)
  expect(await findTokenKeyOf(member, [pair.to])).toBeUndefined()
})
