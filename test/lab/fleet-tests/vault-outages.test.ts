// A Vault of its own, behind a balancer that fails on demand, and with a second listener that wants a client certificate.
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { createServer, request } from 'node:http'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { newCa, serverPair } from '../../features/enrollment/agent/stand-in-service.js'
import { cli, scratch } from '../../support/cli.js'
import { ask, verifiedCertificate } from '../../support/https.js'
import { opensslCertificate, opensslVerify } from '../../support/openssl.js'
import { startEnrollment, startSigner } from '../../support/service.js'
import { signerCluster } from '../../support/signer-loop.js'
import { eventually } from '../hosts.js'
import { documented, startVault, vaultShell } from '../vault.js'

const [PLAIN, MUTUAL, BALANCER] = ['http://127.0.0.1:8210', 'https://127.0.0.1:8220', 'http://127.0.0.1:8230']
const ROLE = 'kubelet-pki/roles/kubelet'
const dir = scratch()
const vault = vaultShell({ VAULT_ADDR: PLAIN, HOME: dir })
const appRole = { VAULT_ADDR: BALANCER, VAULT_ROLE_ID: '', VAULT_SECRET_ID: '' }
const tlsCa = newCa('tls')
let loginStatus: number | undefined

function saved(name, text) {
  writeFileSync(join(dir, name), text)
  return join(dir, name)
}

const balancer = createServer((asked, answer) => {
  if (loginStatus && asked.url.endsWith('/login')) return void answer.writeHead(loginStatus).end('<html>')
  const { method, headers } = asked
  asked.pipe(
    request(PLAIN + asked.url, { method, headers }, (got) => got.pipe(answer.writeHead(got.statusCode, got.headers))),
  )
})

beforeAll(async () => {
  const { pem, key } = serverPair(tlsCa, 'DNS:vault.example')
  mkdirSync(join(dir, 'cas/below'), { recursive: true })
  const config = `listener "tcp" {
    address = "${new URL(MUTUAL).host}"
    tls_cert_file = "${saved('server.crt', pem)}"
    tls_key_file = "${saved('server.key', key)}"
    tls_client_ca_file = "${saved('cas/below/ca.pem', tlsCa.pem)}"
    tls_require_and_verify_client_cert = true
  }`
  const stop = await startVault(vault, [
    '-dev',
    `-dev-listen-address=${new URL(PLAIN).host}`,
    `-config=${saved('vault.hcl', config)}`,
  ])
  await vault.sh(documented(`vault patch ${ROLE} allowed_uri_sans=urn:certlet:enrollment,`))
  const printed = await vault.sh(`${documented('vault auth enable')}echo $VAULT_ROLE_ID $VAULT_SECRET_ID`)
  ;[appRole.VAULT_ROLE_ID, appRole.VAULT_SECRET_ID] = printed.split('\n').at(-1).split(' ')
  await once(balancer.listen(new URL(BALANCER).port, '127.0.0.1'), 'listening')
  return async () => {
    balancer.close().closeAllConnections()
    await stop()
  }
})

const readiness = (services, status) =>
  Promise.all(
    services.map(({ url }) =>
      eventually(
        async () => (await ask(`${url}/readyz`, { rejectUnauthorized: false })).status === status,
        `/readyz to say ${status}`,
      ),
    ),
  )

test("the variables that take Vault's own client through mutual TLS take certlet through it", async () => {
  const client = opensslCertificate({ subject: '/CN=ops', issuer: tlsCa, extensions: ['extendedKeyUsage=clientAuth'] })
  const env = {
    VAULT_ADDR: MUTUAL,
    VAULT_TOKEN: 'root',
    VAULT_CAPATH: join(dir, 'cas'),
    VAULT_TLS_SERVER_NAME: 'vault.example',
    VAULT_CLIENT_CERT: saved('client.crt', client.pem),
    VAULT_CLIENT_KEY: saved('client.key', client.key),
  }
  const init = (changes) => cli({ env: { ...env, ...changes } }).json('pki init --vault kubelet-pki/kubelet')
  for (const changes of [
    {},
    { VAULT_CAPATH: '', VAULT_CACERT_BYTES: tlsCa.pem },
    { VAULT_CAPATH: '', SSL_CERT_DIR: join(dir, 'cas/below') },
  ]) {
    await vaultShell({ ...env, ...changes, HOME: dir }).sh(`vault read ${ROLE}`)
    expect(await init(changes)).toMatchObject({ exitCode: 0 })
  }
  expect((await init({ VAULT_TLS_SERVER_NAME: '' })).error.hint).toContain('VAULT_TLS_SERVER_NAME')
  expect((await init({ VAULT_CLIENT_CERT: '', VAULT_CLIENT_KEY: '' })).error.hint).toContain('VAULT_CLIENT_CERT')
})

test('both services are not ready while logins fail, and then sign again', async () => {
  const { api, file, decided, leaf } = await signerCluster()
  const certlet = cli({ env: appRole })
  await certlet.ok('pki init --vault kubelet-pki/kubelet')
  const flags = ['--vault', 'kubelet-pki/kubelet', '--allow-cidr', '10.0.0.0/8', '--lifetime', '1h']
  const services = await Promise.all([
    startEnrollment(certlet),
    startSigner(cli({ env: { ...appRole, KUBECONFIG: api.kubeconfig() } }), flags),
  ])
  await readiness(services, 200)

  loginStatus = 502
  await vault.sh('vault lease revoke -sync -prefix auth/approle/login')
  file('waiting', 'n1', ['n1', '10.0.0.1'])
  await readiness(services, 503)
  loginStatus = undefined
  await readiness(services, 200)
  await decided('waiting')
  expect(opensslVerify(leaf('waiting').toString(), certlet.read('pki/kubelet-ca.crt'))).toBe('OK')
})

test("Vault's own rate limit on logins is named as such", async () => {
  const quota = 'sys/quotas/rate-limit/logins'
  await vault.sh(`vault write ${quota} path=auth/approle/ rate=1 interval=1h; vault list auth/approle/role`)
  const { error } = await cli({ env: appRole }).json('pki init --vault kubelet-pki/kubelet')
  await vault.sh(`vault delete ${quota}`)
  expect(error).toMatchObject({ code: 'vault-unreachable', hint: expect.stringContaining('rate limit') })
})

test('the enrollment service follows a new token file and a new issuer, and is not ready once Vault is sealed', async () => {
  const newToken = async () => saved('.vault-token', await vault.sh('vault token create -policy=certlet -field=token'))
  await newToken()
  const certlet = cli({ env: { VAULT_ADDR: PLAIN, HOME: dir } })
  await certlet.ok('pki init --vault kubelet-pki/kubelet')
  const service = await startEnrollment(certlet)

  const root = 'kubelet-pki/root/generate/internal common_name=next issuer_name=next key_type=ec'
  const next = await vault.sh(`vault write -field=certificate ${root} ttl=9000h not_before_duration=90m`)
  const first = await verifiedCertificate(service.url, certlet.read('pki/kubelet-ca.crt'))
  writeFileSync(join(certlet.dir, 'pki/kubelet-ca.crt'), `${next}\n`, { flag: 'a' })
  const isNew = async () =>
    (await verifiedCertificate(service.url, certlet.read('pki/kubelet-ca.crt'))).serialNumber !== first.serialNumber
  await eventually(isNew, 'the service to read the new bundle')
  await vault.sh('vault token revoke "$(cat ~/.vault-token)"')
  await newToken()
  await vault.sh(`vault patch ${ROLE} issuer_ref=next`)
  await eventually(() => verifiedCertificate(service.url, next), 'a certificate from the new issuer')
  await readiness([service], 200)

  await vault.sh('vault operator seal')
  await readiness([service], 503)
})
