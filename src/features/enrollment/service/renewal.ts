import { isDeepStrictEqual } from 'node:util'
import type { Enrollment, IssuedToAgent, NodeSpec, NodeState } from '../../../core/folder/model.js'
import { Refusal, type RouteRequest } from '../../../core/service/http.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import {
  type CheckAnswer,
  type CheckPayload,
  checkPayload,
  type Grant,
  type RenewPayload,
  renewPayload,
  type SignedRoute,
  statement,
} from '../protocol.js'
import { type AuditFields, type EnrollmentContext, issueGrant, seenAddress } from './context.js'
import { isUnwanted, renewAfter, renewalReason } from './due.js'
import type { NodeNames } from './names.js'
import { recoverEnrollment } from './recovery.js'
import { SLOT_TIMEOUT_MS } from './renewal-slots.js'
import {
  checkServingRequest,
  hashOfKey,
  type Message,
  presentedKeyHash,
  readMessage,
  verifiedKeyHash,
} from './requests.js'

/** An enrolled node that has proved that it holds its key. */
interface Caller {
  spec: NodeSpec
  before: NodeState
  /** `current` is the certificate of the key that signed the request. */
  enrollment: Enrollment & { current: IssuedToAgent }
  /** Whether that certificate was pending until now. */
  confirms: boolean
  choice: NodeNames
}

/** Tells an enrolled node whether to renew, and records which certificate and CAs it has installed. */
export async function handleCheck(
  context: EnrollmentContext,
  { body, source }: RouteRequest,
  audit: AuditFields,
): Promise<CheckAnswer> {
  const message = readMessage(checkPayload, body)
  const { name, holds, complaint, failure } = message.payload
  audit.node = name
  return context.withNodeLock(name, async (snapshot) => {
    await recoverLostRecord(context, snapshot, message)
    const { spec, before, enrollment, confirms, choice } = authenticate(
      context,
      snapshot,
      'check',
      message,
      source,
      audit,
    )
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
    const now = new Date()
    const due = renewalReason({ certificate: current, signingCa, choice, source, address, complaint, now })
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

export async function handleRenew(
  context: EnrollmentContext,
  { body, source }: RouteRequest,
  audit: AuditFields,
): Promise<Grant> {
  const message = readMessage(renewPayload, body)
  const { name, request } = message.payload
  const { names, records } = context
  audit.node = name
  return context.withNodeLock(name, (snapshot) => {
    const { spec, before, enrollment, choice } = authenticate(context, snapshot, 'renew', message, source, audit)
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
      Object.assign(audit, { outcome: 'issued', serial: issued.serial, names: issued.sans })
      return grant
    }
    return names.withReserved(name, choice.names, issue).catch((error: unknown) => {
      releaseSlot()
      throw error
    })
  })
}

/** Records a certificate whose record the folder has lost, and revokes the keys that the folder knew instead. */
async function recoverLostRecord(
  context: EnrollmentContext,
  snapshot: Snapshot,
  { payload, text, evidence }: Message<CheckPayload>,
): Promise<void> {
  const { name, certificate } = payload
  const before = snapshot.folder.state.get(name)
  if (certificate === undefined || keysOf(before).includes(presentedKeyHash(evidence))) return
  const holdsKey = (hash: string): boolean => verifiedKeyHash(statement('check', text), evidence, [hash]) !== undefined
  const { credentials } = context.enrollments
  const enrollment = recoverEnrollment(snapshot, credentials, name, certificate, holdsKey)
  if (!enrollment) return
  // An earlier token may be the one that the node enrolled with, and the record of its use is lost too.
  await credentials.revoke(({ node, createdAt }) => node === name && createdAt < enrollment.provenAt)
  const { current } = enrollment
  await context.records.commit({ node: name, by: current, issued: current, state: { enrollment, sans: current.sans } })
}

function authenticate(
  context: EnrollmentContext,
  { folder }: Snapshot,
  route: SignedRoute,
  { payload, text, evidence }: Message<CheckPayload | RenewPayload>,
  source: string,
  audit: AuditFields,
): Caller {
  const { name, challenge, claims } = payload
  const enrollAgain = `Enroll it again. For a new token, run: certlet token create ${name}`
  const spec = folder.find(name)
  const before = spec ? folder.state.get(name) : {}
  const key = verifiedKeyHash(statement(route, text), evidence, keysOf(before))
  const { pending, ...rest } = before.enrollment ?? { subject: '', names: [] }
  const confirms = key !== undefined && key === pending?.key
  const current = confirms ? pending : rest.current
  // Every unknown client gets the same answer, so that none learns which nodes exist.
  if (!spec || key === undefined || !current || context.records.isRevoked(current))
    throw new Refusal(403, 'not-enrolled', `${name} is not enrolled with this key, or was removed`, enrollAgain)
  context.challenges.redeem(challenge)
  audit.subject = rest.subject
  if (rest.current && spec.managedBy !== 'agent') {
    const hint = 'Stop its timer, or set its "managedBy" in certlet.yaml to agent.'
    throw new Refusal(403, 'not-managed-by-agent', `${name} is no longer managed by its agent`, hint)
  }
  if (Date.parse(current.notAfter) <= Date.now())
    throw new Refusal(
      403,
      'certificate-expired',
      `the certificate of ${name} expired at ${current.notAfter}`,
      enrollAgain,
    )
  const provenAt = rest.provenAt ?? current.issuedAt
  const choice = context.names.choose(folder, { spec, attested: rest.names, claims, source })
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

const keysOf = ({ enrollment }: NodeState): unknown[] => [enrollment?.current?.key, enrollment?.pending?.key]
