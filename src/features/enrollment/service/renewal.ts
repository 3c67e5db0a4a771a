import { isDeepStrictEqual } from 'node:util'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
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
import type { Trail } from './audit.js'
import { type EnrollmentContext, seenAddress, sign } from './context.js'
import { isUnwanted, renewAfter, whyDue } from './due.js'
import type { Choice } from './names.js'
import { hashOfKey, type Message, readMessage, servingKey, shownKey, signerOf } from './reading.js'
import { recoverEnrollment } from './recovery.js'
import { HOLD, type RenewalSlots } from './renewal-slots.js'

/** An enrolled node that has proved its key. */
interface Caller {
  spec: NodeSpec
  before: NodeState
  /** As it is now that the node has shown which certificate it has. */
  enrollment: Enrollment & { current: IssuedToAgent }
  /** Whether that is the one that was pending. */
  confirms: boolean
  choice: Choice
}

/** What an enrolled node does with its key: check in, and renew. */
export class Renewals {
  readonly #formerCas = new WeakMap<Snapshot, string[]>()

  constructor(
    private readonly desk: EnrollmentContext,
    private readonly places: RenewalSlots,
  ) {}

  async check({ body, source }: RouteRequest, trail: Trail): Promise<CheckAnswer> {
    const message = readMessage(checkPayload, body)
    const { name, holds, complaint, failure } = message.payload
    trail.node = name
    return this.desk.inTurn(name, async (snapshot) => {
      await this.#recover(snapshot, message)
      const { spec, before, enrollment, confirms, choice } = this.#identify(snapshot, 'check', message, source, trail)
      const { current, pending } = enrollment
      const stayed = before.address !== undefined && choice.claimed.has(before.address) ? before.address : undefined
      const memory: NodeState = {
        enrollment: { ...enrollment, holds },
        sans: [...new Set([...current.sans, ...(pending?.sans ?? [])])],
        address: seenAddress(current, stayed, source),
      }
      const isNews = Object.entries(memory).some(([field, value]) => !isDeepStrictEqual(value, before[field as 'sans']))
      // A first enrollment that was rolled back has only the unused key to say so with.
      const wasRolledBack = confirms && Boolean(failure)
      if (isNews && !wasRolledBack)
        await this.desk.records.commit({ node: name, takeOver: spec.managedBy !== 'agent', by: current, memory })
      if (confirms && !complaint && !failure) this.places.settle(name)
      const signingCa = snapshot.signer.certificate
      const due = whyDue({
        certificate: current,
        signingCa,
        choice,
        source,
        address: stayed,
        complaint,
        now: new Date(),
      })
      const { keyType, certificateLifetimeMs: lifetimeMs } = snapshot.folder.settings
      const outcome = confirms && !wasRolledBack ? 'confirmed' : 'checked'
      Object.assign(trail, { outcome, serial: current.serial, names: current.sans, due, complaint, failure })
      return {
        due,
        renewAfter: renewAfter(current, signingCa).toISOString(),
        bundle: snapshot.bundlePem,
        profile: { keyType, lifetimeMs },
        formerCas: this.#everHad(snapshot),
        controlPlane: spec.role === 'control-plane',
      }
    })
  }

  async renew({ body, source }: RouteRequest, trail: Trail): Promise<Grant> {
    const message = readMessage(renewPayload, body)
    const { name, request } = message.payload
    const { names, records } = this.desk
    trail.node = name
    return this.desk.inTurn(name, (snapshot) => {
      const { spec, before, enrollment, choice } = this.#identify(snapshot, 'renew', message, source, trail)
      const key = servingKey(request, name, choice.names)
      if (keysOf(before).includes(hashOfKey(key)))
        throw new Refusal(400, 'key-reused', 'a renewal needs a new key', 'Make a new key for the request.')
      names.refuseWithheld(snapshot.folder, name, choice)
      refuseWhileReplaced(name, enrollment)
      const giveBack = this.places.take(name)
      const issue = async (): Promise<Grant> => {
        const { grant, issued } = await sign(snapshot, { spec, request, key, choice })
        const sans = [...new Set([...enrollment.current.sans, ...issued.sans])]
        const memory = { enrollment: { ...enrollment, pending: issued }, sans }
        await records.commit({
          node: name,
          takeOver: spec.managedBy !== 'agent',
          by: enrollment.current,
          issued,
          memory,
        })
        Object.assign(trail, { outcome: 'issued', serial: issued.serial, names: issued.sans })
        return grant
      }
      return names.reserving(name, choice.names, issue).catch((error: unknown) => {
        giveBack()
        throw error
      })
    })
  }

  /** Records a certificate that the folder has lost. The keys that it knew in its place are revoked. */
  async #recover(snapshot: Snapshot, { payload, text, evidence }: Message<CheckPayload>): Promise<void> {
    const { name, certificate } = payload
    const before = snapshot.folder.state.get(name)
    if (certificate === undefined || keysOf(before).includes(shownKey(evidence))) return
    const holdsKey = (hash: string): boolean => signerOf(statement('check', text), evidence, [hash]) !== undefined
    const { credentials } = this.desk.enrollments
    const enrollment = recoverEnrollment(snapshot, credentials, name, certificate, holdsKey)
    if (!enrollment) return
    // A token from before may be the very one that it enrolled with.
    await credentials.revoke(({ node, createdAt }) => node === name && createdAt < enrollment.provenAt)
    const { current } = enrollment
    await this.desk.records.commit({
      node: name,
      by: current,
      issued: current,
      memory: { enrollment, sans: current.sans },
    })
  }

  #identify(
    { folder }: Snapshot,
    route: SignedRoute,
    { payload, text, evidence }: Message<CheckPayload | RenewPayload>,
    source: string,
    trail: Trail,
  ): Caller {
    const { name, challenge, claims } = payload
    const again = `Enroll it anew, as with a token from: certlet token create ${name}`
    const spec = folder.find(name)
    const before = spec ? folder.state.get(name) : {}
    const key = signerOf(statement(route, text), evidence, keysOf(before))
    const { pending, ...rest } = before.enrollment ?? { subject: '', names: [] }
    const confirms = key !== undefined && key === pending?.key
    const current = confirms ? pending : rest.current
    // One answer for every stranger, so that none learns which nodes there are.
    if (!spec || key === undefined || !current || this.desk.records.isRevoked(current))
      throw new Refusal(403, 'not-enrolled', `${name} is not enrolled with this key, or was removed`, again)
    this.desk.challenges.redeem(challenge)
    trail.subject = rest.subject
    if (rest.current && spec.managedBy !== 'agent') {
      const hint = 'Stop its timer, or set its "managedBy" in certlet.yaml to agent.'
      throw new Refusal(403, 'not-managed-by-agent', `${name} is no longer managed by its agent`, hint)
    }
    if (Date.parse(current.notAfter) <= Date.now())
      throw new Refusal(403, 'certificate-expired', `the certificate of ${name} expired at ${current.notAfter}`, again)
    const provenAt = rest.provenAt ?? current.issuedAt
    const choice = this.desk.names.choose(folder, { spec, attested: rest.names, claims, source })
    const given = [...choice.given, ...(rest.given ?? []).filter((each) => isUnwanted(each, current, choice))]
    const enrollment = { ...rest, provenAt, given, current, ...(pending && !confirms && { pending }) }
    return { spec, before, enrollment, confirms, choice }
  }

  #everHad(snapshot: Snapshot): string[] {
    const known = this.#formerCas.get(snapshot)
    if (known) return known
    const { folder, bundle } = snapshot
    const cas = [...bundle, ...knownCas(readCaHistory(folder.dir)).map(({ certificate }) => certificate)]
    const all = [...new Set([...cas.map(({ fingerprint }) => fingerprint), ...folder.ledger.issuers()])]
    this.#formerCas.set(snapshot, all)
    return all
  }
}

/** A renewal would void what the successor was given for its one-time credential. */
function refuseWhileReplaced(name: string, { pending, replacement }: Enrollment): void {
  if (!pending || pending.serial !== replacement || Date.now() >= Date.parse(pending.issuedAt) + HOLD) return
  const hint = 'If that fails, this key may renew again after ten minutes.'
  throw new Refusal(409, 'being-replaced', `${name} has just enrolled with another key`, hint)
}

const keysOf = ({ enrollment }: NodeState): unknown[] => [enrollment?.current?.key, enrollment?.pending?.key]
