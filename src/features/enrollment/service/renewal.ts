import { isDeepStrictEqual } from 'node:util'
import type { Enrollment, NodeState } from '../../../core/folder/model.js'
import { forbidden, Refusal } from '../../../core/service/http.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import type { CheckAnswer, CheckPayload, Grant, RenewPayload } from '../protocol.js'
import { type EnrollmentContext, issueGrant, seenAddress } from './context.js'
import { isUnwanted, nameDrift, renewAfter, renewalReason } from './due.js'
import { recoverLostRecord } from './recovery.js'
import { SLOT_TIMEOUT_MS } from './renewal-slots.js'
import {
  checkServingRequest,
  hashOfKey,
  hasValidSignature,
  keysOf,
  presentedKeyHash,
  type SignedRequest,
} from './requests.js'

type KeyedRequest = SignedRequest<RenewPayload | CheckPayload>

/** Tells an enrolled node whether to renew, and records which certificate and CAs it has installed. */
export function handleCheck(context: EnrollmentContext, signed: SignedRequest<CheckPayload>): Promise<CheckAnswer> {
  const { payload, source, audit } = signed
  const { name, holds, complaint, failure } = payload
  return context.withNodeLock(name, async (snapshot) => {
    await recoverLostRecord(context, snapshot, signed)
    const { spec, before, enrollment, confirms, choice } = authenticate(context, snapshot, signed)
    const { current, pending } = enrollment
    const address = before.address !== undefined && choice.claimed.has(before.address) ? before.address : undefined
    const state: NodeState = {
      enrollment: { ...enrollment, holds },
      sans: [...new Set([...current.sans, ...(pending?.sans ?? [])])],
      address: seenAddress(current, address, source),
    }
    const hasChanged = Object.entries(state).some(
      ([field, value]) => !isDeepStrictEqual(value, before[field as 'sans']),
    )
    // After a first enrollment is undone, the node has only the pending key with which to report the failure.
    const wasRolledBack = confirms && Boolean(failure)
    if (hasChanged && !wasRolledBack)
      await context.records.commit({ node: name, takeOver: spec.managedBy !== 'agent', by: current, state })
    if (confirms && !complaint && !failure) context.slots.settle(name)
    const signingCa = snapshot.signer.certificate
    const due =
      renewalReason(current, signingCa, nameDrift(current, choice, source, address)) ?? (complaint || undefined)
    const { keyType, certificateLifetimeMs: lifetimeMs } = snapshot.folder.settings
    const outcome = confirms && !wasRolledBack ? 'confirmed' : 'checked'
    Object.assign(audit, { outcome, serial: current.serial, names: current.sans, due, complaint, failure })
    return {
      due,
      renewAfter: renewAfter(current, signingCa).toISOString(),
      bundle: snapshot.bundlePem,
      profile: { keyType, lifetimeMs },
      formerCas: context.formerCas(snapshot),
      controlPlane: spec.role === 'control-plane',
    }
  })
}

export function handleRenew(context: EnrollmentContext, signed: SignedRequest<RenewPayload>): Promise<Grant> {
  const { name, request } = signed.payload
  const { names, records } = context
  return context.withNodeLock(name, (snapshot) => {
    const { spec, before, enrollment, choice } = authenticate(context, snapshot, signed)
    const key = checkServingRequest(request, name, choice.names)
    if (keysOf(before).includes(hashOfKey(key)))
      throw new Refusal(400, 'key-reused', 'a renewal needs a new key', 'Make a new key for the request.')
    names.refuseWithheld(snapshot.folder, name, choice)
    refuseWhileReplaced(name, enrollment)
    const releaseSlot = context.slots.take(name)
    const issue = async (): Promise<Grant> => {
      const { grant, issued } = await issueGrant(snapshot, { spec, request, key, choice })
      const sans = [...new Set([...enrollment.current.sans, ...issued.sans])]
      const state = { enrollment: { ...enrollment, pending: issued }, sans }
      const takeOver = spec.managedBy !== 'agent'
      await records.commit({ node: name, takeOver, by: enrollment.current, issued, state })
      Object.assign(signed.audit, { outcome: 'issued', serial: issued.serial, names: issued.sans })
      return grant
    }
    return names.withReserved(name, choice.names, issue).catch((error: unknown) => {
      releaseSlot()
      throw error
    })
  })
}

/**
 * Throws unless an enrolled node has proved that it holds its key. In the returned enrollment, `current` is that key's
 * certificate. `confirms` tells whether it was pending until now.
 */
function authenticate(context: EnrollmentContext, { folder }: Snapshot, signed: KeyedRequest) {
  const { name, challenge } = signed.payload
  const hint = `Enroll it again. For a new token, run: certlet token create ${name}`
  const spec = folder.find(name)
  const before = spec ? folder.state.get(name) : {}
  const key = presentedKeyHash(signed.evidence)
  const isProven = keysOf(before).includes(key) && hasValidSignature(signed)
  const { pending, ...rest } = before.enrollment ?? { subject: '', names: [] }
  const confirms = key === pending?.key
  const current = confirms ? pending : rest.current
  // Every unknown client gets the same answer, so that none learns which nodes exist.
  if (!spec || !isProven || !current || context.records.isRevoked(current))
    throw forbidden('not-enrolled', `${name} is not enrolled with this key, or was removed`, hint)
  context.challenges.redeem(challenge)
  signed.audit.subject = rest.subject
  if (rest.current && spec.managedBy !== 'agent') {
    const remedy = 'Stop its timer, or set its "managedBy" in certlet.yaml to agent.'
    throw forbidden('not-managed-by-agent', `${name} is no longer managed by its agent`, remedy)
  }
  if (Date.parse(current.notAfter) <= Date.now())
    throw forbidden('certificate-expired', `the certificate of ${name} expired at ${current.notAfter}`, hint)
  const provenAt = rest.provenAt ?? current.issuedAt
  const choice = context.names.choose(folder, spec, rest.names, signed)
  const given = [...choice.given, ...(rest.given ?? []).filter((each) => isUnwanted(each, current, choice))]
  const enrollment = { ...rest, provenAt, given, current, ...(pending && !confirms && { pending }) }
  return { spec, before, enrollment, confirms, choice }
}

/** A renewal would cancel the certificate on which a replacement machine has just spent its one-time credential. */
function refuseWhileReplaced(name: string, { pending, replacement }: Enrollment): void {
  if (!pending || pending.serial !== replacement || Date.now() >= Date.parse(pending.issuedAt) + SLOT_TIMEOUT_MS) return
  const hint = 'If that fails, this key may renew again after ten minutes.'
  throw new Refusal(409, 'being-replaced', `${name} has just enrolled with another key`, hint)
}
