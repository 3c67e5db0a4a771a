import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { stringify } from 'yaml'
import { ownKubeconfigRows } from '../../../../src/features/cluster-certs/status/own-kubeconfig.js'
import { parseCertificates } from '../../../../src/lib/x509/certificate.js'
import { base64, clusterPki } from '../../../support/api-server.js'
import { scratch } from '../../../support/cli.js'
import { datedCertificate } from '../../../support/dated-certificate.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../../support/openssl.js'

const { ca } = clusterPki()
const otherCa = opensslCertificate({ subject: '/CN=kubernetes', extensions: CA_EXTENSIONS })
const login = (issuer, daysLeft) => ({ 'client-certificate-data': base64(datedCertificate(issuer, { daysLeft }).pem) })
const USERS = {
  fresh: login(ca, 90),
  expired: login(ca, -1),
  foreign: login(otherCa, -1),
  broken: { 'client-certificate': 'gone.crt' },
  token: { token: 'x' },
}

/** The first user is that of the current context. */
function kubeconfig(names) {
  const contexts = names.map((name) => ({ name, context: { cluster: 'c', user: name } }))
  return stringify({ 'current-context': names[0], contexts, users: names.map((name) => ({ name, user: USERS[name] })) })
}

async function statuses(text, kube = {}) {
  const path = join(scratch(), 'config')
  writeFileSync(path, text)
  vi.stubEnv('KUBECONFIG', path)
  onTestFinished(() => void vi.unstubAllEnvs())
  const rows = await ownKubeconfigRows(kube, { certificates: parseCertificates(ca.pem) }, new Date())
  return rows.map(({ status }) => status)
}

test.each([
  [['fresh', 'expired'], undefined, ['ok']],
  [['fresh', 'expired'], 'expired', ['expired']],
  [['foreign', 'broken', 'expired'], undefined, ['expired']],
  [['foreign'], undefined, []],
  [['foreign', 'fresh'], 'foreign', ['untrusted']],
  [['token', 'expired'], 'token', []],
  [['broken'], undefined, ['unreadable']],
])('of the users %j, with --context %s, it lists %j', async (names, context, expected) => {
  expect(await statuses(kubeconfig(names), { context })).toEqual(expected)
})

test("the shell's damaged kubeconfig is a row, and a wrong flag is refused", async () => {
  expect(await statuses('users: [')).toEqual(['unreadable'])
  await expect(statuses(kubeconfig(['fresh']), { context: 'typo' })).rejects.toThrow('no context "typo"')
})
