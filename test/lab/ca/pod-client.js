// Runs in a pod. Like client-go, it reads the CA once and the token often. Each request has a new connection.
import { readFileSync } from 'node:fs'
import { get } from 'node:https'

const ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount'
const ca = readFileSync(`${ACCOUNT}/ca.crt`)

setInterval(() => {
  const headers = { authorization: `Bearer ${readFileSync(`${ACCOUNT}/token`, 'utf8')}` }
  const options = { host: process.env.KUBERNETES_SERVICE_HOST, path: '/api/v1/namespaces/default/configmaps?limit=1' }
  const fail = (reason) => console.log(new Date().toISOString(), reason)
  get({ ...options, ca, headers, agent: false, signal: AbortSignal.timeout(10_000) }, (response) => {
    response.resume()
    if (response.statusCode === 200) console.log('ok')
    else fail(response.statusCode)
  }).on('error', (error) => fail(error.message))
}, 250)
