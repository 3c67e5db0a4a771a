import { type KeyObject, verify } from 'node:crypto'
import * as z from 'zod/mini'
import { Refusal } from '../../../core/service/http.js'
import { parseJson } from '../../../lib/parse-json.js'
import type { Evidence } from '../protocol.js'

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
export type Instance = z.infer<typeof schema>

/** The instance that the evidence describes. Nothing of it is parsed unless one of `keys` has signed it. */
export function signedInstance({ document = '', signature = '' }: Evidence, keys: readonly KeyObject[]): Instance {
  const body = Buffer.from(document, 'base64')
  if (!keys.some((key) => verify('sha256', body, key, Buffer.from(signature, 'base64')))) {
    throw new Refusal(
      403,
      'aws-bad-signature',
      'the identity document is not signed by an AWS certificate that the service has',
      'Give the service --aws-certificate with the certificate that AWS lists as "RSA" for the region, not "RSA-2048".',
    )
  }
  const parsed = schema.safeParse(parseJson(body))
  if (parsed.success) return parsed.data
  throw new Refusal(
    403,
    'aws-bad-document',
    `the identity document has no valid ${String(parsed.error.issues[0]?.path[0] ?? 'JSON')}`,
    'Enroll this node with a token or its host key. The AWS attestor needs an instance with a private IPv4 address.',
  )
}

/** The two private DNS names that AWS may give an instance: after its address, and after its ID. */
export function privateNames({ privateIp, instanceId, region }: Instance): [byAddress: string, byId: string] {
  const domain = region === 'us-east-1' ? 'ec2.internal' : `${region}.compute.internal`
  return [`ip-${privateIp.replaceAll('.', '-')}.${domain}`, `${instanceId}.${domain}`]
}
