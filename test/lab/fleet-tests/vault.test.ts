import { X509Certificate } from 'node:crypto'
import { readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { openSigner } from '../../../src/core/authority/signer.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { SERVICE_IDENTITY } from '../../../src/features/enrollment/protocol.js'
import { proxyText } from '../../../src/lib/net/proxy.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { verifiedCertificate } from '../../support/https.js'
import { opensslKey, opensslRequest, opensslVerify } from '../../support/openssl.js'
import { startEnrollment, startSigner } from '../../support/service.js'
import { signerCluster } from '../../support/signer-loop.js'
import { startSquid } from '../egress.js'
import { eventually, host } from '../hosts.js'
import { documented, startVault, vaultShell } from '../vault.js'

// One Vault through its life, in order. The lab has a loopback of its own, so the port is free.
const [tls, controlPlane, worker] = [scratch(), host(48), host(49)]
const OPERATOR = '10.99.0.1'
const place = { VAULT_ADDR: 'https://127.0.0.1:8200', VAULT_CACERT: join(tls, 'vault-ca.pem') }
const vault = vaultShell({ ...place, HOME: tls })
const asAdmin = vault.sh

const certlet = cli({ env: place })
const serials = () => Promise.all([controlPlane, worker].map(async (node) => (await node.served()).serialNumber))
const token = {}

beforeAll(async () => {
  const forHosts = ['-dev-listen-address=0.0.0.0:8200', `-dev-tls-san=${OPERATOR}`]
  const stop = await startVault(vault, ['-dev-tls', `-dev-tls-cert-dir=${tls}`, ...forHosts])
  token.VAULT_TOKEN = await asAdmin('vault token create -policy=certlet -no-default-policy -field=token')
  return stop
})

test('the main job runs by token and by AppRole, with the CA key on no disk', async () => {
  expect(await certlet.ok('pki init --vault kubelet-pki/kubelet', token)).toMatchObject({
    created: true,
    hasKey: false,
  })
  await Promise.all([
    certlet.ok(`node bootstrap ${controlPlane.name} --role control-plane --extra-sans cp.example,2001:db8::1`, token),
    certlet.ok(`node bootstrap ${worker.name}`, token),
  ])
  const before = await serials()
  expect((await certlet.ok('pki show')).keyStatus).toBe('vault')

  // Signing uses the token up, as if it had expired in the middle of the rollout.
  const shortLived = 'vault write auth/approle/role/certlet token_num_uses=3'
  const printed = await asAdmin(`${documented('vault auth enable')}${shortLived}; echo $VAULT_ROLE_ID $VAULT_SECRET_ID`)
  const [VAULT_ROLE_ID, VAULT_SECRET_ID] = printed.split('\n').at(-1).split(' ')
  const { nodes } = await certlet.ok('certs rotate', { VAULT_ROLE_ID, VAULT_SECRET_ID })
  expect(nodes.map(({ outcome }) => outcome)).toEqual(['rotated', 'rotated'])
  expect((await certlet.ok('certs status')).nodes.map(({ status }) => status)).toEqual(['ok', 'ok'])

  const ca = await asAdmin('vault read -field=certificate kubelet-pki/cert/ca')
  for (const node of [controlPlane, worker]) {
    const served = await node.served()
    expect(before).not.toContain(served.serialNumber)
    expect(served.subject).toBe(`O=system:nodes\nCN=system:node:${node.name}`)
    expect(opensslVerify(served.toString(), ca, { name: node.address })).toBe('OK')
    expect(await node.sh("find /var/lib/kubelet /etc/kubernetes -name 'kubelet-ca.key*'")).toBe('')
  }
  expect(readdirSync(join(certlet.dir, 'pki'))).toEqual(['kubelet-ca.crt'])
  expect(JSON.stringify(snapshot(certlet.dir))).not.toMatch(/PRIVATE KEY|127\.0\.0\.1:8200|hvs\./)
})

test('the enrollment service gets its URI name from Vault, and a node that asks for it does not', async () => {
  const { error } = await certlet.json('serve enrollment --listen 127.0.0.1:0', token)
  await asAdmin(error.hint.split('Run: ')[1])
  const { url } = await startEnrollment(certlet, [], token)
  const shown = await verifiedCertificate(url, certlet.read('pki/kubelet-ca.crt'))
  expect(shown.subjectAltName).toBe(`IP Address:127.0.0.1, URI:${SERVICE_IDENTITY}`)

  for (const [name, value] of Object.entries({ ...place, ...token })) vi.stubEnv(name, value)
  const { authority } = await openSigner(ClusterFolder.open(certlet.dir), undefined)
  vi.unstubAllEnvs()
  const request = opensslRequest(opensslKey(), '/CN=a', ['-addext', `subjectAltName=DNS:a,URI:${SERVICE_IDENTITY}`])
  const issue = () => authority.issue({ nodeName: 'a', request, names: ['a'], lifetimeMs: 3_600_000 })
  expect(new X509Certificate((await issue())[0].pem).subjectAltName).toBe('DNS:a')
  // The role is loosened after it was examined.
  await asAdmin('vault patch kubelet-pki/roles/kubelet use_csr_sans=true')
  await expect(issue()).rejects.toThrow('has names that were not asked for')
  await asAdmin('vault patch kubelet-pki/roles/kubelet use_csr_sans=false')
})

test("a role with Vault's defaults is refused, and the command in the hint mends it", async () => {
  await asAdmin('vault write kubelet-pki/roles/plain allow_any_name=true max_ttl=72h not_before_duration=9h')
  const other = cli({ env: { ...place, VAULT_TOKEN: 'root' } })
  const missing = await other.json('pki init --vault kubelet-pki/absent')
  const { error, exitCode } = await other.json('pki init --vault kubelet-pki/plain')
  expect([missing.error.code, error.code, exitCode, snapshot(other.dir)]).toEqual([
    'vault-no-role',
    'vault-role',
    2,
    {},
  ])
  await asAdmin(error.hint.split('run: ')[1])
  await other.ok('pki init --vault kubelet-pki/plain')
})

test('a signer with no folder has Vault sign, and follows it to another issuer', async () => {
  const { api, file, decided, leaf } = await signerCluster()
  const role = 'kubelet-pki/roles/kubelet'
  await asAdmin(documented(`vault patch ${role} allowed_uri_sans=urn:certlet:enrollment,`))
  const flags = ['--vault', 'kubelet-pki/kubelet', '--allow-cidr', '10.0.0.0/8', '--lifetime', '1h']
  const { url } = await startSigner(cli({ env: { ...place, ...token, KUBECONFIG: api.kubeconfig() } }), flags)
  const ca = certlet.read('pki/kubelet-ca.crt')
  expect((await verifiedCertificate(url, ca)).subjectAltName).toContain('URI:urn:certlet:signer')
  file('first', 'n1', ['n1', '10.0.0.1'])
  await decided('first')
  expect(opensslVerify(leaf('first').toString(), ca, { name: '10.0.0.1' })).toBe('OK')

  const before = await asAdmin(`vault read -field=issuer_ref ${role}`)
  onTestFinished(async () => void (await asAdmin(`vault patch ${role} issuer_ref=${before}`)))
  const root = 'kubelet-pki/root/generate/internal common_name=next issuer_name=next key_type=ec'
  const next = await asAdmin(`vault write -field=certificate ${root} ttl=9000h not_before_duration=90m`)
  await asAdmin(`vault patch ${role} issuer_ref=next`)
  file('second', 'n1', ['n1'])
  await decided('second')
  expect(opensslVerify(leaf('second').toString(), next)).toBe('OK')
})

test('an intermediate is trusted alone, and sent with the leaf', async () => {
  const other = cli({ env: { ...place, ...token } })
  const [root, intermediate] = JSON.parse(
    await asAdmin(`
      csr=$(vault write -field=csr kubelet-pki/intermediate/generate/internal common_name=below key_type=ec)
      crt=$(vault write -field=certificate kubelet-pki/root/sign-intermediate csr="$csr" ttl=9000h not_before_duration=90m)
      id=$(vault write -format=json kubelet-pki/intermediate/set-signed certificate="$crt" | jq -r '.data.imported_issuers[0]')
      vault patch kubelet-pki/roles/kubelet issuer_ref=$id >/dev/null
      vault read -format=json kubelet-pki/issuer/$id | jq '.data.ca_chain | reverse'`),
  )
  expect(await certlet.json('certs rotate', token)).toMatchObject({ exitCode: 2, error: { code: 'different-ca' } })
  await other.ok('pki init --vault kubelet-pki/kubelet')
  await other.ok(`node bootstrap ${worker.name} --replace-ca --force`)
  expect(other.read('pki/kubelet-ca.crt').trim()).toBe(intermediate.trim())
  expect(opensslVerify(await worker.sh('cat /var/lib/kubelet/pki/kubelet.crt'), root)).toBe('OK')
})

test("Vault signs through Squid, and a wrong password is the proxy's failure and not Vault's", async () => {
  const login = { user: 'ops', password: 's3cret @:%$"\\' }
  const squid = await startSquid(controlPlane, login)
  onTestFinished(squid.stop)
  const behind = (password) => ({
    HTTPS_PROXY: proxyText({ url: new URL(squid.url), credentials: { ...login, password } }),
  })
  const other = cli({ env: { ...place, ...token, VAULT_ADDR: `https://${OPERATOR}:8200` } })
  const refused = await other.json('pki init --vault kubelet-pki/kubelet', behind('s3cret'))
  expect(refused).toMatchObject({ exitCode: 2, error: { code: 'proxy-credentials' } })
  expect(refused.stderr).toContain(`through the proxy ${squid.url} (from HTTPS_PROXY)`)
  expect(JSON.stringify(refused)).not.toContain('s3cret')

  await other.ok('pki init --vault kubelet-pki/kubelet', behind(login.password))
  const before = (await worker.served()).serialNumber
  await other.ok(`node bootstrap ${worker.name} --replace-ca --force`, behind(login.password))
  const served = await worker.served()
  expect(served.serialNumber).not.toBe(before)
  expect(served.verify(new X509Certificate(other.read('pki/kubelet-ca.crt')).publicKey)).toBe(true)
  const tunnels = async () => (await squid.log()).match(/TCP_TUNNEL\/200 \d+ CONNECT \S+:8200 ops /g)?.length >= 2
  await eventually(tunnels, "both commands in Squid's log")
  expect((await squid.log()).match(/TCP_DENIED\/407/g)).toHaveLength(1)
  expect(await squid.log()).not.toContain(worker.address)
})

test('a wrong token, and then a sealed Vault, change nothing', async () => {
  const state = async () => [snapshot(certlet.dir), await serials(), await worker.sh('ls -R /var/lib/kubelet/pki')]
  const before = await state()
  const refused = await certlet.json('certs rotate', { VAULT_TOKEN: 'hvs.wrong' })
  await asAdmin('vault operator seal')
  writeFileSync(join(tls, '.vault-token'), `${token.VAULT_TOKEN}\r\n`)
  const sealed = await certlet.json('certs rotate', { HOME: tls })
  expect([refused, sealed]).toMatchObject([
    { exitCode: 2, error: { code: 'vault-forbidden' } },
    { exitCode: 2, error: { code: 'vault-sealed' } },
  ])
  expect(await state()).toEqual(before)
})
