import type { X509Certificate } from 'node:crypto'
import { Refusal } from '../../../core/service/http.js'
import { formatDuration, MINUTE } from '../../../lib/duration.js'
import { quoted } from '../../../lib/text.js'
import type { Application, Attestor } from './attestor.js'
import { type Instance, privateNames, signedInstance } from './aws-document.js'

const CLOCK_SKEW = 2 * MINUTE
const OTHER_WAY = 'Enroll this node with a token or its host key.'

export interface AwsOptions {
  accounts: string[]
  regions: string[]
  /** AWS's, for those regions. Only their keys count, as in AWS's own instructions. */
  certificates: X509Certificate[]
  maxAgeMs: number
}

/**
 * Admits a young EC2 instance, once. Its document signs nothing of the request, and whoever has read it can show it:
 * only the source address, the age and the single use tie it to the instance.
 */
export function awsAttestor(options: AwsOptions): Attestor {
  const { accounts, regions, certificates, maxAgeMs } = options
  const keys = certificates.map(({ publicKey }) => publicKey)
  return {
    name: 'aws',
    challenged: true,
    describe: () => ({
      accounts,
      regions,
      certificates: certificates.map(({ fingerprint256 }) => fingerprint256),
      maxAgeMs,
    }),
    attest(application) {
      const instance = signedInstance(application.evidence, keys)
      refuseForeign(instance, options)
      refuseOld(instance, maxAgeMs)
      refuseOtherSource(instance, application.source)
      refuseOtherName(instance, application)
      const { accountId, region, instanceId, privateIp } = instance
      const [byAddress, byId] = privateNames(instance)
      const subject = `aws:${accountId}/${region}/${instanceId}`
      const names = [privateIp, byAddress, ...(isNamedAfter(byId, application.name) ? [byId] : [])]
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
    throw refusal('aws-too-old', message, `${OTHER_WAY} If instances boot slowly, raise the service's --aws-max-age.`)
  }
  if (age < -CLOCK_SKEW) {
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

function refuseOtherName(instance: Instance, { name, entry }: Application): void {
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
  // Addresses pass from one instance to the next, and a control plane's name must not pass with them.
  if (entry?.role === 'control-plane') {
    throw refusal(
      'aws-control-plane',
      `${quoted(name)} is a control plane, which no identity document admits`,
      OTHER_WAY,
    )
  }
}
