import { type KeyObject, verify, type X509Certificate } from 'node:crypto'
import * as z from 'zod/mini'
import { Refusal } from '../../../core/service/http.js'
import { formatDuration, MINUTE } from '../../../lib/duration.js'
import { parseJson } from '../../../lib/parse-json.js'
import { quoted } from '../../../lib/text.js'
import type { Evidence } from '../protocol.js'
import type { AttestationRequest, Attestor } from './attestor.js'

const MAX_CLOCK_SKEW_MS = 2 * MINUTE
const USE_OTHER_ATTESTOR = 'Enroll this node with a token or its host key.'

export const AWS_ACCOUNT = /^\d{12}$/
export const AWS_REGION = /^[a-z]{2,8}(-[a-z]{1,16}){1,3}-\d{1,2}$/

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
  const { certificates, maxAgeMs } = options
  const keys = certificates.map(({ publicKey }) => publicKey)
  return {
    name: 'aws',
    challenged: true,
    describe: () => ({ ...options, certificates: certificates.map(({ fingerprint256 }) => fingerprint256) }),
    attest(request) {
      const instance = signedInstance(request.evidence, keys)
      refuseForeign(instance, options)
      refuseOld(instance, maxAgeMs)
      refuseOtherSource(instance, request.source)
      refuseOtherName(instance, request)
      const { accountId, region, instanceId, privateIp } = instance
      const [byAddress, byId] = privateNames(instance)
      const subject = `aws:${accountId}/${region}/${instanceId}`
      const names = [privateIp, byAddress, ...(isNamedAfter(byId, request.name) ? [byId] : [])]
      return { subject, names, target: privateIp, once: subject }
    },
  }
}

const refusal = (code: string, message: string, hint: string) => new Refusal(403, code, message, hint)
const isNamedAfter = (dnsName: string, name: string) => name === dnsName || name === dnsName.split('.')[0]

function refuseForeign({ accountId, region }: Instance, { accounts, regions }: AwsOptions): void {
  if (!accounts.includes(accountId)) {
    throw refusal('aws-other-account', `account ${accountId} is not admitted`, "Check the service's --aws-account.")
  }
  if (!regions.includes(region)) {
    throw refusal('aws-other-region', `region ${region} is not admitted`, "Check the service's --aws-region.")
  }
}

function refuseOld({ instanceId, pendingTime }: Instance, maxAgeMs: number): void {
  const age = Date.now() - Date.parse(pendingTime)
  if (age > maxAgeMs) {
    const message = `${instanceId} started ${formatDuration(age)} ago, and the limit is ${formatDuration(maxAgeMs)}`
    throw refusal(
      'aws-too-old',
      message,
      `${USE_OTHER_ATTESTOR} If instances boot slowly, raise the service's --aws-max-age.`,
    )
  }
  if (age < -MAX_CLOCK_SKEW_MS) {
    const message = `${instanceId} started ${formatDuration(age)} in the future`
    throw refusal('aws-in-future', message, "Check the clock of the service's machine.")
  }
}

function refuseOtherSource({ instanceId, privateIp }: Instance, source: string): void {
  if (source === privateIp) return
  throw refusal(
    'aws-other-source',
    `the document of ${instanceId} at ${privateIp} came from ${source}`,
    'Let the instance reach the service from its primary private IPv4 address, with no NAT or proxy between.',
  )
}

function refuseOtherName(instance: Instance, { name, entry }: AttestationRequest): void {
  const own = privateNames(instance)
  const isOwn = entry
    ? [instance.privateIp, ...own].includes(entry.target)
    : own.some((dnsName) => isNamedAfter(dnsName, name))
  if (!isOwn) {
    throw refusal(
      'aws-other-name',
      `${instance.instanceId} may not have the name ${quoted(name)}`,
      `Use its instance ID or its private DNS name, or give the node an entry whose target is ${instance.privateIp}.`,
    )
  }
  // AWS reuses addresses, and a control plane's name must not go to the next instance that gets its address.
  if (entry?.role === 'control-plane') {
    const message = `${quoted(name)} is a control plane, which cannot enroll with an identity document`
    throw refusal('aws-control-plane', message, USE_OTHER_ATTESTOR)
  }
}

/** The instance that the evidence describes. The document is not parsed unless one of `keys` has signed it. */
function signedInstance({ document = '', signature = '' }: Evidence, keys: readonly KeyObject[]): Instance {
  const body = Buffer.from(document, 'base64')
  if (!keys.some((key) => verify('sha256', body, key, Buffer.from(signature, 'base64')))) {
    throw refusal(
      'aws-bad-signature',
      'the identity document is not signed by an AWS certificate that the service has',
      'Give the service --aws-certificate with the certificate that AWS lists as "RSA" for the region, not "RSA-2048".',
    )
  }
  const parsed = schema.safeParse(parseJson(body))
  if (parsed.success) return parsed.data
  throw refusal(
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
