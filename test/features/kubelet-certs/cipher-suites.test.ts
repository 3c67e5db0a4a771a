import { expect, test } from 'vitest'
import { keyTypeFor, requiredKeyOf } from '../../../src/core/node/cipher-suites.js'
import { KubeletSettings } from '../../../src/core/node/kubelet-settings.js'
import { Reply } from '../../../src/core/node/reply.js'
import { cluster, outcomes, statuses } from '../../support/cluster.js'
import { scene } from '../enrollment/agent/scene.js'

const RSA = 'TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256'
const ECDSA = 'TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256'
const servedKey = async (node) => (await node.served()).publicKey.asymmetricKeyType

test.each([
  ['rsa2048', 'p256', [], [`tlsCipherSuites: [${RSA}, TLS_AES_128_GCM_SHA256]`]],
  ['rsa2048', 'p256', [], ['tlsCipherSuites: [\nTLS_RSA_WITH_AES_128_GCM_SHA256\n]']],
  ['rsa3072', 'p384', ['--tls-cipher-suites', RSA], [`tlsCipherSuites: [${ECDSA}]`]],
  ['rsa4096', 'rsa4096', [], [`tlsCipherSuites: [${RSA}]`]],
  ['p256', 'rsa2048', [], [`tlsCipherSuites: [${RSA}]`, `tlsCipherSuites: [${ECDSA}]`]],
  ['p256', 'p256', [`--tls-cipher-suites=${ECDSA}`, `--tls-cipher-suites=${RSA}`], []],
  ['p256', 'p256', [], [`tlsCipherSuites: [${RSA}]`, 'tlsCipherSuites: null']],
  ['p256', 'p256', ['--tls-min-version=VersionTLS13'], [`tlsCipherSuites: [${RSA}]`]],
])('the key is %s where the folder wants %s, with flags %j and files %j', (used, wanted, flags, files) => {
  const sections = [`arguments\n${flags.join('\n')}`, ...files.map((text) => `config\n${text}`)]
  const settings = new KubeletSettings(new Reply(sections.map((text) => `\nM ${text}`).join(''), 'M'))
  expect(keyTypeFor(requiredKeyOf(settings), wanted)).toBe(used)
})

test('a key that RSA-only suites cannot use is not ok, is replaced, and is not gone back to', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  await node.setConfig(`tlsCipherSuites: [${RSA}]`)
  expect(await statuses(certlet)).toEqual(['not-serving'])
  expect(outcomes(await certlet.ok('certs rotate --if-needed'))).toEqual(['rotated'])
  expect([await servedKey(node), await statuses(certlet)]).toEqual(['rsa', ['ok']])
  for (const [command, code] of [
    ['certs rollback node-1', 'previous-unusable'],
    ['node edit node-1 --managed-by signer', 'rsa-only-suites'],
  ])
    expect((await certlet.json(command)).nodes[0].error.code).toBe(code)
})

test('the agent renews such a key', async () => {
  const { node, agent, enroll } = await scene()
  await enroll()
  await node.setArguments([`--tls-cipher-suites=${RSA}`])
  expect([(await agent.renew()).outcome, await servedKey(node)]).toEqual(['rotated', 'rsa'])
  expect((await agent.renew()).outcome).toBe('skipped')
})
