import { CertletError, codeOf, InputError, messageOf } from '../../../../lib/errors.js'
import { HttpClient, type HttpRequest } from '../../../../lib/net/http.js'
import { printable, quoted } from '../../../../lib/text.js'
import type { Prover } from '../../attestors/attestor.js'

export const AWS_METADATA_URL = 'http://169.254.169.254'

const MAX_BYTES = 8 * 1024
const IDENTITY = '/latest/dynamic/instance-identity'

/** The evidence is the instance's identity `document` and AWS's `signature` of it, both in base64. IMDSv2 only. */
export function awsProver(metadataUrl: string, timeoutMs: number): Prover {
  const url = parseMetadataUrl(metadataUrl)
  return {
    attestor: 'aws',
    async prove() {
      // Through a proxy, the answer would be the proxy's own identity.
      const client = new HttpClient(url, { route: 'direct', timeoutMs, maxBytes: MAX_BYTES })
      try {
        const headers = { 'x-aws-ec2-metadata-token': await sessionToken(client) }
        const document = await fetchBody(client, { path: `${IDENTITY}/document`, headers })
        const signature = await fetchBody(client, { path: `${IDENTITY}/signature`, headers })
        return { document: document.toString('base64'), signature: signature.toString().replace(/\s/g, '') }
      } catch (cause) {
        throw new CertletError(
          'no-aws-identity',
          `cannot get this instance's identity from ${url.origin}: ${printable(messageOf(cause) || String(codeOf(cause)))}`,
          'Check that this is an EC2 instance whose metadata service is on. In a container, its hop limit must be 2 or more.',
          { cause },
        )
      } finally {
        client.close()
      }
    },
  }
}

function parseMetadataUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (url && ['http:', 'https:'].includes(url.protocol)) return url
  const hint = `Give one such as ${AWS_METADATA_URL}.`
  throw new InputError('bad-flag', `--aws-metadata-url ${quoted(text)} is not an HTTP URL`, hint)
}

async function sessionToken(client: HttpClient): Promise<string> {
  const headers = { 'x-aws-ec2-metadata-token-ttl-seconds': '60' }
  const token = (await fetchBody(client, { method: 'PUT', path: '/latest/api/token', headers })).toString().trim()
  if (!/^[!-~]+$/.test(token)) throw new Error('its answer is not a session token')
  return token
}

async function fetchBody(client: HttpClient, request: HttpRequest): Promise<Buffer> {
  const { status, body } = await client.request({ ...request, headers: { accept: '*/*', ...request.headers } })
  if (status !== 200) throw new Error(`it answered ${request.path} with status ${status}`)
  return body
}
