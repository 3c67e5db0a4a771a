// A stand-in for AWS: documents that openssl signs with a key of the test's own, and a metadata service on loopback.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { scratch } from './cli.js'
import { openssl, opensslCertificate, opensslKey } from './openssl.js'

export const ACCOUNT = '123456789012'
export const REGION = 'eu-west-1'
export const INSTANCE = 'i-0123456789abcdef0'

export const minutesAgo = (minutes) => new Date(Date.now() - minutes * 60_000).toISOString().replace(/\.\d+/, '')

/** As AWS's, its key is RSA of 1024 bits. `identity` gives a document, and its signature in lines of base64. */
export function awsSigner() {
  const { pem, key } = opensslCertificate({ subject: '/CN=stand-in', key: opensslKey('rsa1024') })
  const dir = scratch()
  const certificate = join(dir, 'aws.pem')
  writeFileSync(certificate, pem)
  const signed = (document, hash = 'sha256') => {
    const hex = openssl(`dgst -${hash} -hex -sign key document`, { key, document }).trim().split(' ').at(-1)
    return { document, signature: Buffer.from(hex, 'hex').toString('base64').replace(/.{76}/g, '$&\n') }
  }
  const identity = (fields = {}, hash = 'sha256') => {
    const document = {
      accountId: ACCOUNT,
      architecture: 'x86_64',
      availabilityZone: `${REGION}a`,
      billingProducts: null,
      imageId: 'ami-0123456789abcdef0',
      instanceId: INSTANCE,
      instanceType: 'm7i.large',
      pendingTime: minutesAgo(1),
      privateIp: '10.0.1.23',
      region: REGION,
      version: '2017-09-30',
      ...fields,
    }
    return signed(JSON.stringify(document, null, 2).replaceAll('": ', '" : '), hash)
  }
  return { pem, certificate, signed, identity }
}

/** Serves `handler` on loopback until the test ends, and gives its URL. */
export async function serveOnLoopback(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1')
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

/** The URL of a metadata service that insists on IMDSv2. */
export function metadataService(identity) {
  const token = randomBytes(32).toString('base64')
  return serveOnLoopback(({ method, url, headers }, response) => {
    const answer = (status, body) => response.writeHead(status, { 'content-type': 'text/plain' }).end(body)
    if (method === 'PUT' && url === '/latest/api/token') {
      const seconds = Number(headers['x-aws-ec2-metadata-token-ttl-seconds'])
      return seconds >= 1 && seconds <= 21600 ? answer(200, token) : answer(400)
    }
    if (headers['x-aws-ec2-metadata-token'] !== token) return answer(401)
    const part = /^\/latest\/dynamic\/instance-identity\/(document|signature)$/.exec(url)?.[1]
    return method === 'GET' && part ? answer(200, identity[part]) : answer(404)
  })
}
