import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { awsAttestor, awsProver } from '../../../src/features/enrollment/attestors/aws.js'
import { awsOptions } from '../../../src/features/enrollment/cli/aws-flags.js'
import { routeFromEnvironment } from '../../../src/lib/net/route.js'
import { spec, thrown } from '../../core/folder/support.js'
import {
  ACCOUNT,
  awsSigner,
  INSTANCE,
  metadataService,
  minutesAgo,
  REGION,
  serveOnLoopback,
} from '../../support/aws.js'
import { scratch } from '../../support/cli.js'
import { opensslCertificate } from '../../support/openssl.js'
import { startProxy } from '../../support/proxy.js'

const aws = awsSigner()
const stranger = awsSigner()
const ADDRESS = '10.0.1.23'
const DNS_NAME = 'ip-10-0-1-23.eu-west-1.compute.internal'
const flags = { 'aws-account': [ACCOUNT], 'aws-region': [REGION, 'us-east-1'], 'aws-certificate': [aws.certificate] }
const young = aws.identity()

const evidenceOf = ({ document, signature }) => ({ document: Buffer.from(document).toString('base64'), signature })
function attest({ identity = young, evidence = evidenceOf(identity), name = INSTANCE, given = {}, ...rest } = {}) {
  const application = { name, evidence, statement: Buffer.alloc(0), source: ADDRESS, ...rest }
  return awsAttestor(awsOptions({ ...flags, ...given })).attest(application)
}
const entry = (name, fields) => ({ name, entry: spec(name, fields) })

function fileWith(content) {
  const path = join(scratch(), 'aws.pem')
  writeFileSync(path, content)
  return path
}

test('what the prover fetches admits the instance, for one use', async () => {
  const evidence = await awsProver(await metadataService(young), 60_000).prove(Buffer.alloc(0))
  const subject = `aws:${ACCOUNT}/${REGION}/${INSTANCE}`
  expect(attest({ evidence, name: DNS_NAME })).toEqual({
    subject,
    names: [ADDRESS, DNS_NAME],
    target: ADDRESS,
    once: subject,
  })
})

test('the prover goes round any proxy, whose machine would answer with its own identity', async () => {
  const proxy = await startProxy()
  onTestFinished(proxy.close)
  onTestFinished(() => vi.unstubAllEnvs())
  for (const name of ['HTTP_PROXY', 'HTTPS_PROXY']) vi.stubEnv(name, proxy.url)
  // Leads to the stand-in on loopback, but is not spelled as loopback, which would be direct by any rule.
  const url = (await metadataService(young)).replace('127.0.0.1', '0.0.0.0')
  expect(routeFromEnvironment(new URL(url)).proxy).toBeDefined()
  expect(await awsProver(url, 60_000).prove(Buffer.alloc(0))).toHaveProperty('document', evidenceOf(young).document)
  expect(proxy.seen).toEqual([])
})

test('a restarted instance under another name is the same credential, and another instance is not', () => {
  const { once } = attest()
  expect(attest({ identity: aws.identity({ pendingTime: minutesAgo(0) }), name: DNS_NAME }).once).toBe(once)
  expect(attest({ identity: aws.identity({ instanceId: 'i-0abcdef0' }), name: DNS_NAME }).once).not.toBe(once)
})

const virginia = aws.identity({ region: 'us-east-1' })
test.each([
  ['its ID', {}, `${INSTANCE}.eu-west-1.compute.internal`],
  ['the DNS name of its ID', { name: `${INSTANCE}.eu-west-1.compute.internal` }, DNS_NAME],
  ['the first label of its DNS name', { name: 'ip-10-0-1-23' }, DNS_NAME],
  ['its DNS name in us-east-1', { identity: virginia, name: 'ip-10-0-1-23.ec2.internal' }, 'ip-10-0-1-23.ec2.internal'],
  ['an entry that leads to its address', entry('worker-1', { target: ADDRESS }), DNS_NAME],
  ['an entry that leads to its DNS name', entry('worker-1', { target: DNS_NAME }), DNS_NAME],
])('an instance may ask for %s', (_, application, vouched) => {
  expect(attest(application).names).toEqual(expect.arrayContaining([ADDRESS, vouched]))
})

test.each([
  ['no evidence', { evidence: {} }, 'aws-bad-signature'],
  ['another signer', { identity: stranger.identity() }, 'aws-bad-signature'],
  ['a signature with SHA-1', { identity: aws.identity({}, 'sha1') }, 'aws-bad-signature'],
  [
    'an altered document',
    { identity: { ...young, document: young.document.replace('m7i', 'm8i') } },
    'aws-bad-signature',
  ],
  ['a document that is not JSON', { identity: aws.signed('nothing') }, 'aws-bad-document'],
  ['no private address', { identity: aws.identity({ privateIp: null }) }, 'aws-bad-document'],
  ['a time that is none', { identity: aws.identity({ pendingTime: 'soon' }) }, 'aws-bad-document'],
  ['another account', { identity: aws.identity({ accountId: '210987654321' }) }, 'aws-other-account'],
  ['another region', { identity: aws.identity({ region: 'eu-west-2' }) }, 'aws-other-region'],
  ['an old instance', { identity: aws.identity({ pendingTime: minutesAgo(16) }) }, 'aws-too-old'],
  ['an instance past --aws-max-age', { given: { 'aws-max-age': '30s' } }, 'aws-too-old'],
  ['a start in the future', { identity: aws.identity({ pendingTime: minutesAgo(-30) }) }, 'aws-in-future'],
  ['a document from another address', { source: '10.0.1.24' }, 'aws-other-source'],
  ['a name of its choosing', { name: 'worker-1' }, 'aws-other-name'],
  ["a neighbour's name", { name: 'ip-10-0-1-2' }, 'aws-other-name'],
  ['its label in another domain', { name: 'ip-10-0-1-23.example.com' }, 'aws-other-name'],
  ["us-east-1's form elsewhere", { name: 'ip-10-0-1-23.ec2.internal' }, 'aws-other-name'],
  ['an entry that leads elsewhere', entry('worker-1', { target: '10.0.1.24' }), 'aws-other-name'],
  ['its own name, where that leads elsewhere', entry(INSTANCE, { target: '10.0.1.24' }), 'aws-other-name'],
  ['a control plane at its address', entry('cp-1', { target: ADDRESS, role: 'control-plane' }), 'aws-control-plane'],
])('%s is turned away', (_, application, code) => {
  expect(thrown(() => attest(application))).toMatchObject({ status: 403, code })
})

test.each([
  ['no account', { 'aws-account': undefined }, 'needs --aws-account'],
  ['no region', { 'aws-region': [] }, 'needs --aws-region'],
  ['no certificate', { 'aws-certificate': undefined }, 'needs --aws-certificate'],
  ['any account', { 'aws-account': ['*'] }, '--aws-account "*" is not valid'],
  ['a zone for a region', { 'aws-region': ['eu-west-1a'] }, '--aws-region "eu-west-1a" is not valid'],
  ['a missing file', { 'aws-certificate': [join(scratch(), 'absent')] }, 'no such file'],
  ['an empty file', { 'aws-certificate': [fileWith('')] }, 'holds no certificate'],
  ['a damaged file', { 'aws-certificate': [fileWith(aws.pem.replace(/\n.{64}/, ''))] }, 'damaged'],
  ['a key that is not RSA', { 'aws-certificate': [fileWith(opensslCertificate({}).pem)] }, 'not RSA'],
  ['no age', { 'aws-max-age': '0' }, 'too short'],
])('the flags refuse %s', (_, given, message) => {
  const error = thrown(() => awsOptions({ ...flags, ...given }))
  expect(error).toMatchObject({ exitCode: 2, message: expect.stringContaining(message) })
})

test('the flags take lists, and a file of several certificates as Windows saves it', () => {
  const file = fileWith(Buffer.from(`\ufeff${stranger.pem}${aws.pem}`.replaceAll('\n', '\r\n'), 'utf16le'))
  const regions = ['us-gov-west-1', `cn-north-1,${REGION}`]
  const given = { 'aws-account': [`210987654321, ${ACCOUNT}`], 'aws-region': regions, 'aws-certificate': [file] }
  expect(attest({ given }).target).toBe(ADDRESS)
})

test.each([
  ['is turned off', (_, response) => response.writeHead(403).end(), 'status 403'],
  ['redirects', (_, response) => response.writeHead(307, { location: '/elsewhere' }).end(), 'status 307'],
  ['gives a page for a token', (_, response) => response.end('<html>\n</html>'), 'not a session token'],
  ['says too much', (_, response) => response.end('x'.repeat(9000)), 'larger than 8192 bytes'],
  ['says nothing', () => undefined, 'no answer within', 50],
])('a metadata service that %s is a clear error', async (_, handler, reason, timeoutMs = 60_000) => {
  const proof = awsProver(await serveOnLoopback(handler), timeoutMs).prove(Buffer.alloc(0))
  await expect(proof).rejects.toMatchObject({ code: 'no-aws-identity', message: expect.stringContaining(reason) })
})

test.each(['', '127.0.0.1', 'ftp://127.0.0.1'])('the metadata URL "%s" is refused', (url) => {
  expect(thrown(() => awsProver(url, 1))).toMatchObject({ code: 'bad-flag', exitCode: 2 })
})
