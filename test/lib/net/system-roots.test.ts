import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { newCa, serverPair } from '../../features/enrollment/agent/stand-in-service.js'
import { clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised, scratch } from '../../support/cli.js'
import { startProxy } from '../../support/proxy.js'

const DAMAGED = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n'

test('an https:// proxy and a server with no CA named are verified by the roots that Go would find', async () => {
  const [proxyCa, file, folder] = [newCa(), join(scratch(), 'bundle'), scratch()]
  const { pem, key } = serverPair(proxyCa, 'IP:127.0.0.1')
  const [api, proxy, certlet] = await Promise.all([
    startApiServer({ nodes: [nodeObject('worker', { InternalIP: '192.0.2.1' })] }),
    startProxy({ hosts: { 'api.example.com': '127.0.0.1' }, tls: { cert: pem, key } }),
    initialised(),
  ])
  onTestFinished(proxy.close)
  const server = api.url.replace('127.0.0.1', 'api.example.com')
  const kubeconfig = api.kubeconfig({ cluster: { server, 'certificate-authority-data': undefined } })
  const env = { HTTPS_PROXY: proxy.url, SSL_CERT_FILE: file, SSL_CERT_DIR: `/absent:${folder}` }
  const read = () => certlet.json(['node', 'import', '--from-cluster', '--kubeconfig', kubeconfig], env)

  writeFileSync(file, `# A comment\n${DAMAGED}${proxyCa.pem}`)
  expect((await read()).error.code).toBe('api-untrusted')
  writeFileSync(join(folder, 'any name'), clusterPki().ca.pem)
  expect(await read()).toMatchObject({ exitCode: 0 })
})
