import type { NodeState } from '../../core/folder/model.js'
import type { Facts } from '../../core/node/facts.js'
import { type Expected, isExpiring, judgeChain, judgeServed, type Status } from '../../core/node/health.js'
import { mustRun } from '../../core/node/last-restart.js'
import type { ServedCertificate } from '../../core/node/probe.js'
import { CertletError } from '../../lib/errors.js'
import { day } from '../../lib/text.js'
import { isKubeletSelfSigned } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { REPLACE_CA } from '../../lib/x509/issue.js'

export interface Need {
  renew: boolean
  reason: string
  /** What is wrong that a new certificate would not fix. */
  problem?: CertletError | undefined
}

export interface NeedPolicy {
  /** Whether a new kubelet version alone calls for a new certificate. */
  onUpgrade: boolean
  /** Whether to skip a node that was updated with --no-restart. */
  leaveInstalled: boolean
  /** In a CA rotation: a certificate from any other CA calls for a new one, even if that CA is trusted. */
  issuer?: Certificate | undefined
  /** Why the kubelet cannot be restarted now. */
  obstacle?: string | undefined
}

/** Whether a node needs a new certificate, and why or why not. */
export function judgeNeed(
  facts: Facts,
  served: ServedCertificate | undefined,
  expected: Expected,
  state: NodeState,
  policy: NeedPolicy,
): Need {
  const [leaf, ...rest] = facts.installed.chain
  if (leaf && policy.issuer && !leaf.isSignedBy(policy.issuer))
    return { renew: true, reason: 'its previous certificate was from another CA' }
  if (facts.installed.unusable)
    return { renew: true, reason: `with its previous certificate, ${facts.installed.unusable}` }
  const installedIsFine = leaf && !facts.installed.broken && judgeChain([leaf, ...rest], expected).status === 'ok'
  if (!served) {
    return !mustRun(facts) && installedIsFine
      ? { renew: false, reason: 'its certificate is in place, and the kubelet is not running' }
      : { renew: true, reason: 'its kubelet was not serving before' }
  }
  const { status, detail } = judgeServed(served, facts.installed, expected)
  const awaitsRestart = status === 'stale' && installedIsFine && state.awaitingRestart === leaf.serial
  if (awaitsRestart && policy.obstacle !== undefined) {
    const problem = overdueRestart(served, policy.obstacle, expected.now)
    return { renew: false, reason: `a new certificate is waiting, but ${policy.obstacle}`, problem }
  }
  if (awaitsRestart && policy.leaveInstalled && !isExpiring(served.chain[0], expected.now)) {
    return { renew: false, reason: 'a new certificate is waiting for the next restart' }
  }
  const [ca] = expected.trusted
  if (status === 'expiring' && ca && served.chain[0].notAfter >= ca.notAfter) {
    const cause = `its certificate ends with the CA, on ${day(ca.notAfter)}`
    const problem = new CertletError('ca-expiring', cause, REPLACE_CA)
    return { renew: false, reason: 'a new certificate would last no longer', problem }
  }
  if (status !== 'ok') return { renew: true, reason: describePrevious(status, detail, served.chain[0]) }
  const [before, now] = [state.kubeletVersion, facts.kubelet.version]
  return policy.onUpgrade && before && now && before !== now
    ? { renew: true, reason: `its kubelet changed version from ${before} to ${now}` }
    : { renew: false, reason: 'its certificate is up to date' }
}

/** In the past tense, because it follows the word "rotated". */
function describePrevious(status: Status, detail: string | undefined, leaf: Certificate): string {
  if (status === 'untrusted' && isKubeletSelfSigned(leaf)) return 'it was self-signed before'
  if (status === 'san-drift' || status === 'drift') return `it replaces a certificate that ${detail}`
  if (status === 'expiring') return 'its previous certificate was in the last third of its life'
  if (status === 'expired') return `its previous certificate expired on ${day(leaf.notAfter)}`
  return `it was ${status.replace('-', ' ')} before (${detail})`
}

/** A restart may be postponed only while the served certificate has time left. */
export function overdueRestart(
  served: ServedCertificate | undefined,
  obstacle: string,
  now: Date,
  command = 'certlet certs rotate --force NAME',
): CertletError | undefined {
  if (!served || !isExpiring(served.chain[0], now)) return undefined
  const { notAfter } = served.chain[0]
  return new CertletError(
    'restart-overdue',
    `the served certificate ${notAfter < now ? 'expired' : 'expires'} on ${day(notAfter)}, and the kubelet was not restarted: ${obstacle}`,
    `Restart the kubelet yourself, or run: ${command}`,
  )
}
