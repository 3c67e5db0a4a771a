import { createPrivateKey } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, expect, test } from 'vitest'
import { awsProver } from '../../../src/features/enrollment/attestors/aws.js'
import { hostKeyProver } from '../../../src/features/enrollment/attestors/host-key.js'
import { statement } from '../../../src/features/enrollment/protocol.js'
import { makeRequest } from '../../../src/lib/x509/request.js'
import { keygen } from '../../lib/transport/keygen.js'
import { agentOn } from '../../support/agent.js'
import { ACCOUNT, awsSigner, INSTANCE, metadataService, REGION } from '../../support/aws.js'
import { initialised } from '../../support/cli.js'
import { ask } from '../../support/https.js'
import { opensslKey, opensslVerify } from '../../support/openssl.js'
import { startSandbox } from '../../support/sandbox.js'
import { startEnrollment } from '../../support/service.js'

const CA = 'pki/kubelet-ca.crt'
const aws = awsSigner()
const AWS_FLAGS = [
  ...`--attestor aws --aws-account ${ACCOUNT} --aws-region ${REGION}`.split(' '),
  '--aws-certificate',
  aws.certificate,
]
const box = await startSandbox(3)
afterAll(() => box.close())
const [known, instance, latecomer] = box.nodes

async function folderOf(nodes) {
  const certlet = await initialised()
  writeFileSync(join(certlet.dir, 'certlet.yaml'), `version: 1\nnodes: ${JSON.stringify(nodes)}\n`)
  return certlet
}
const enroll = (node, certlet, { url }, flags) =>
  agentOn(node).enroll(['--server', url, '--ca-file', join(certlet.dir, CA), ...flags])
const verdictOn = async (node, certlet, name) => opensslVerify(String(await node.served()), certlet.read(CA), { name })
const post = async (certlet, { url }, route, body) =>
  (await ask(`${url}/v1/${route}`, { ca: certlet.read(CA), body })).json
async function application(certlet, service, attestor, name) {
  const { challenge } = await post(certlet, service, 'challenge', {})
  const request = makeRequest(createPrivateKey(opensslKey()))
  return { attestor, name, challenge, request, claims: { interfaces: [], dialled: [] } }
}
const decisions = ({ logs }) =>
  logs
    .filter(({ event, route }) => event === 'decision' && route === 'enroll')
    .map(({ code, subject }) => code ?? subject)

test('a node enrolls by its pinned host key, and by no other', async () => {
  const [own, neighbour] = [keygen(), keygen()]
  const certlet = await folderOf([
    { name: known.name, target: known.address, hostKey: own.key },
    { name: 'neighbour', target: '192.0.2.2', hostKey: neighbour.key },
  ])
  const service = await startEnrollment(certlet, ['--attestor', 'host-key'])
  const by = ({ path }) => ['--name', known.name, '--attestor', 'host-key', '--host-key', path]

  const refused = await enroll(known, certlet, service, by(neighbour))
  expect(refused).toMatchObject({ exitCode: 1, error: { code: 'host-key-refused' } })
  expect(known.restarts).toBe(0)

  expect(await enroll(known, certlet, service, by(own))).toMatchObject({ exitCode: 0 })
  expect(await verdictOn(known, certlet, known.address)).toBe('OK')
  await service.stop()
  expect(decisions(service)).toEqual(['host-key-refused', expect.stringMatching(/^host-key:ssh-ed25519 SHA256:/)])
})

test("a host key's proof serves once, for its own CSR and challenge, in one run of the service", async () => {
  const own = keygen('ecdsa')
  const certlet = await folderOf([{ name: 'a', target: '192.0.2.1', hostKey: own.key }])
  let service = await startEnrollment(certlet, ['--attestor', 'host-key'])
  const fresh = () => application(certlet, service, 'host-key', 'a')
  const fields = await fresh()
  const evidence = await (await hostKeyProver([own.path])).prove(statement('enroll', JSON.stringify(fields)))
  const send = (changes = {}) =>
    post(certlet, service, 'enroll', { payload: JSON.stringify({ ...fields, ...changes }), evidence })

  expect((await send({ request: (await fresh()).request })).error.code).toBe('host-key-refused')
  expect(opensslVerify((await send()).chain, certlet.read(CA), { name: 'a' })).toBe('OK')
  expect((await send()).error.code).toBe('bad-challenge')
  expect((await send({ challenge: (await fresh()).challenge })).error.code).toBe('host-key-refused')

  await service.stop()
  service = await startEnrollment(certlet, ['--attestor', 'host-key'])
  expect((await send()).error.code).toBe('bad-challenge')
})

test('an instance that the folder lacks enrolls from its own address, and once only, across a crash too', async () => {
  const certlet = await folderOf([])
  let service = await startEnrollment(certlet, AWS_FLAGS)
  const tryAs = async (node, name, privateIp) => {
    const url = await metadataService(aws.identity({ privateIp }))
    return enroll(node, certlet, service, ['--name', name, '--attestor', 'aws', '--aws-metadata-url', url])
  }

  const elsewhere = await tryAs(latecomer, INSTANCE, '10.0.1.23')
  expect(elsewhere).toMatchObject({ exitCode: 1, error: { code: 'aws-other-source' } })

  expect(await tryAs(instance, INSTANCE, '127.0.0.1')).toMatchObject({ exitCode: 0 })
  expect(await verdictOn(instance, certlet, `ip-127-0-0-1.${REGION}.compute.internal`)).toBe('OK')
  const { nodes } = await certlet.ok('node list')
  expect(nodes).toMatchObject([{ name: INSTANCE, target: '127.0.0.1', role: 'worker', managedBy: 'agent' }])

  await service.stop('SIGKILL')
  service = await startEnrollment(certlet, AWS_FLAGS)
  const again = await tryAs(latecomer, INSTANCE, '127.0.0.1')
  expect(again).toMatchObject({ exitCode: 1, error: { code: 'credential-used' } })
  expect(latecomer.restarts).toBe(0)
})

test("a control plane's instance cannot get the control plane's names under another name", async () => {
  const dnsName = `ip-127-0-0-1.${REGION}.compute.internal`
  const certlet = await folderOf([{ name: 'cp-1', target: dnsName, role: 'control-plane' }])
  const service = await startEnrollment(certlet, AWS_FLAGS)
  const prover = awsProver(await metadataService(aws.identity({ privateIp: '127.0.0.1' })), 60_000)
  const evidence = await prover.prove(Buffer.alloc(0))
  const refusalOf = async (name) => {
    const payload = JSON.stringify(await application(certlet, service, 'aws', name))
    return (await post(certlet, service, 'enroll', { payload, evidence })).error.code
  }
  expect(await refusalOf('cp-1')).toBe('aws-control-plane')
  expect(await refusalOf(dnsName)).toBe('name-taken')
  expect(await refusalOf(INSTANCE)).toBe('dialled-name-withheld')
})
