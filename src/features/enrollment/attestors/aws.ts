import { type KeyObject, verify, type X509Certificate } from 'node:crypto'
import * as z from 'zod/mini'
import { forbidden } from '../../../core/service/http.js'
import { formatDuration, MINUTE } from '../../../lib/duration.js'
import { CertletError, codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { HttpClient, type HttpRequest } from '../../../lib/net/http.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable, quoted } from '../../../lib/text.js'
import type { Evidence } from '../protocol.js'
import type { AttestationRequest, Attestor, Prover } from './attestor.js'

const MAX_CLOCK_SKEW_MS = 2 * MINUTE
const USE_OTHER_ATTESTOR = 'Enroll this node with a token or its host key.'

export const AWS_ACCOUNT = /^\d{12}$/
export const AWS_REGION = /^[a-z]{2,8}(-[a-z]{1,16}){1,3}-\d{1,2}$/

export const AWS_METADATA_URL = 'http://169.254.169.254'
const MAX_BYTES = 8 * 1024
const IDENTITY = '/latest/dynamic/instance-identity'

const schema = z.object({
  accountId: z.string().check(z.regex(AWS_ACCOUNT)),
  region: z.string().check(z.regex(AWS_REGION)),
  instanceId: z.string().check(z.regex(/^i-[0-9a-f]{8,32}$/)),
  privateIp: z.ipv4(),
  /** When the instance was launched, or last started. */
  pendingTime: z.iso.datetime({ offset: true }),
})
type Instance = z.infer<typeof schema>

export interface AwsOptions {
  accounts: string[]
  regions: string[]
  /** AWS's certificates for those regions. Only their keys are used, as in AWS's own instructions. */
  certificates: X509Certificate[]
  maxAgeMs: number
}

/**
 * Admits a recently started EC2 instance, once. Its identity document does not cover the request, so anyone who has
 * read it can replay it. Only the source address, the age limit and the single use tie it to the instance.
 */
export function awsAttestor(options: AwsOptions): Attestor {
  const { certificates } = options
  const keys = certificates.map(({ publicKey }) => publicKey)
  return {
    name: 'aws',
    challenged: true,
    settings: { ...options, certificates: certificates.map(({ fingerprint256 }) => fingerprint256) },
    attest(request) {
      const instance = signedInstance(request.evidence, keys)
      refuseInstance(instance, request.source, options)
      refuseOtherName(instance, request)
      const { accountId, region, instanceId, privateIp } = instance
      const [byAddress, byId] = privateNames(instance)
      const subject = `aws:${accountId}/${region}/${instanceId}`
      const names = [privateIp, byAddress, ...(isNamedAfter(byId, request.name) ? [byId] : [])]
      return { subject, names, target: privateIp, once: subject }
    },
  }
}

const isNamedAfter = (dnsName: string, name: string) => name === dnsName || name === dnsName.split('.')[0]

function refuseInstance(instance: Instance, source: string, { accounts, regions, maxAgeMs }: AwsOptions): void {
  const { accountId, region, instanceId, privateIp, pendingTime } = instance
  if (!accounts.includes(accountId))
    throw forbidden('aws-other-account', `account ${accountId} is not admitted`, "Check the service's --aws-account.")
  if (!regions.includes(region))
    throw forbidden('aws-other-region', `region ${region} is not admitted`, "Check the service's --aws-region.")
  const age = Date.now() - Date.parse(pendingTime)
  const started = `${instanceId} started ${formatDuration(age)}`
  if (age > maxAgeMs) {
    const hint = `${USE_OTHER_ATTESTOR} If instances boot slowly, raise the service's --aws-max-age.`
    throw forbidden('aws-too-old', `${started} ago, and the limit is ${formatDuration(maxAgeMs)}`, hint)
  }
  if (age < -MAX_CLOCK_SKEW_MS)
    throw forbidden('aws-in-future', `${started} in the future`, "Check the clock of the service's machine.")
  if (source !== privateIp) {
    const hint =
      'Let the instance reach the service from its primary private IPv4 address, with no NAT or proxy between.'
    throw forbidden('aws-other-source', `the document of ${instanceId} at ${privateIp} came from ${source}`, hint)
  }
}

function refuseOtherName(instance: Instance, { name, entry }: AttestationRequest): void {
  const own = privateNames(instance)
  const isOwn = entry
    ? [instance.privateIp, ...own].includes(entry.target)
    : own.some((dnsName) => isNamedAfter(dnsName, name))
  if (!isOwn) {
    throw forbidden(
      'aws-other-name',
      `${instance.instanceId} may not have the name ${quoted(name)}`,
      `Use its instance ID or its private DNS name, or give the node an entry whose target is ${instance.privateIp}.`,
    )
  }
  // AWS reuses addresses, and a control plane's name must not go to the next instance that gets its address.
  if (entry?.role === 'control-plane') {
    const message = `${quoted(name)} is a control plane, which cannot enroll with an identity document`
    throw forbidden('aws-control-plane', message, USE_OTHER_ATTESTOR)
  }
}

/** The instance that the evidence describes. The document is not parsed unless one of `keys` has signed it. */
function signedInstance({ document = '', signature = '' }: Evidence, keys: readonly KeyObject[]): Instance {
  const body = Buffer.from(document, 'base64')
  if (!keys.some((key) => verify('sha256', body, key, Buffer.from(signature, 'base64')))) {
    throw forbidden(
      'aws-bad-signature',
      'the identity document is not signed by an AWS certificate that the service has',
      'Give the service --aws-certificate with the certificate that AWS lists as "RSA" for the region, not "RSA-2048".',
    )
  }
  const parsed = schema.safeParse(parseJson(body))
  if (parsed.success) return parsed.data
  throw forbidden(
    'aws-bad-document',
    `the identity document has no valid ${String(parsed.error.issues[0]?.path[0] ?? 'JSON')}`,
    `${USE_OTHER_ATTESTOR} The AWS attestor needs an instance with a private IPv4 address.`,
  )
}

/** The two private DNS names that AWS may give an instance: after its address, and after its ID. */
function privateNames({ privateIp, instanceId, region }: Instance): [byAddress: string, byId: string] {
  const domain = region === 'us-east-1' ? 'ec2.internal' : `${region}.compute.internal`
  return [`ip-${privateIp.replaceAll('.', '-')}.${domain}`, `${instanceId}.${domain}`]
}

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
