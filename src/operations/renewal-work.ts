import { asksSigner, noLogin } from '../cluster/managers.js'
import { type CertletError, codeOf } from '../errors.js'
import type { Agenda } from './agenda.js'
import { getsCaKey } from './ca-sync.js'
import type { RenewOptions } from './decide.js'
import { Renewal, type RenewPolicy } from './renew.js'
import type { Job } from './roll-out.js'
import type { Run } from './run.js'

/**
 * The work of renewing an agenda's nodes. Where none of them needs the CA key, it is not asked for.
 * `obstacle` is why a kubelet would ask its signer in vain.
 */
export async function renewalWork(
  run: Run,
  agenda: Agenda,
  options: RenewOptions,
  policy: RenewPolicy,
  obstacle?: CertletError,
): Promise<Job['work']> {
  const needsKey = agenda.specs.some((spec) => !asksSigner(spec) || getsCaKey(run, spec))
  const renewal = needsKey ? await Renewal.open(run, options, policy) : undefined
  const { onlyIfNeeded: need } = policy
  const asking = { ...options, keyPem: renewal?.signer.keyPem, ifNeeded: !!need, issuer: need?.issuer, obstacle }
  return async (node, visit) => {
    if (asksSigner(node.spec)) return (await import('./managed/ask-anew.js')).serveSigned(run, node, visit, asking)
    if (!renewal) throw noLogin(node.spec)
    return renewal.renew(node, visit).catch(async (error: unknown) => {
      if (codeOf(error) !== 'server-tls-bootstrap' || !options.restart) throw error
      const mode = await (await import('./kubelet-mode-back.js')).undoingMove(node, await node.inspect())
      if (!mode) throw error
      return renewal.renewAlong(mode, node, visit)
    })
  }
}
