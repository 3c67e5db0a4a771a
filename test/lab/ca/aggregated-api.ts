// An extension API server, which shows the front-proxy certificate that an API server logs in with.
import { once } from 'node:events'
import { createServer } from 'node:https'
import type { AddressInfo } from 'node:net'
import type { TLSSocket } from 'node:tls'
import { execa } from 'execa'
import { expect } from 'vitest'
import { eventually, type Host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'
import { type Cas, certificatesIn } from './copies.js'

const [GROUP, OPERATOR] = ['lab.example.com', '10.99.0.1']
const PATH = `/apis/${GROUP}/v1`

function answer(request, response): void {
  const discovery = { kind: 'APIResourceList', apiVersion: 'v1', groupVersion: `${GROUP}/v1`, resources: [] }
  const bodies = {
    [PATH]: JSON.stringify(discovery),
    [`${PATH}/logins`]: (request.socket as TLSSocket).getPeerX509Certificate()?.toString(),
  }
  const body = bodies[request.url.split('?')[0]]
  response.writeHead(body ? 200 : 404, { 'content-type': 'application/json' }).end(body)
}

/** It stays registered, and keeps its connections open, so an API server has to notice a new certificate by itself. */
export async function startAggregatedApi(): Promise<void> {
  const options = '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout - -subj /CN=lab'
  const { stdout: pem } = await execa('openssl', ['req', ...options.split(' ')])
  const server = createServer({ cert: pem, key: pem, requestCert: true, rejectUnauthorized: false }, answer)
  await once(server.listen(0, OPERATOR).unref(), 'listening')
  const service = { namespace: 'default', name: 'aggregated', port: (server.address() as AddressInfo).port }
  const priorities = { groupPriorityMinimum: 1, versionPriority: 1 }
  await apply(
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: service.name },
      spec: { type: 'ExternalName', externalName: OPERATOR },
    },
    {
      apiVersion: 'apiregistration.k8s.io/v1',
      kind: 'APIService',
      metadata: { name: `v1.${GROUP}` },
      spec: { group: GROUP, version: 'v1', service, insecureSkipTLSVerify: true, ...priorities },
    },
  )
}

export async function expectAggregatedRequestUnder(cas: Cas, plane: Host): Promise<void> {
  const ask = () => kubectl(`--server=https://${plane.address}:6443`, 'get', '--raw', `${PATH}/logins`)
  const [login] = certificatesIn(await eventually(ask, `an aggregated request through ${plane.name}`))
  expect(login.verify(cas['front-proxy'].publicKey), `a login issued by ${login.issuer}`).toBe(true)
}
