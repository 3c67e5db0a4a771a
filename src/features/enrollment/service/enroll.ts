import type { KeyObject } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import { checkNode } from '../../../core/folder/config/schema.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { Refusal, type RouteRequest } from '../../../core/service/http.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import { isRequestFor, requestedKey } from '../../../lib/x509/request.js'
import type { Attestor, Identity } from '../attestors/attestor.js'
import { type EnrollPayload, enrollPayload, type Grant, statement } from '../protocol.js'
import type { Trail } from './audit.js'
import type { ClientIssuer } from './client-issuer.js'
import { type EnrollmentContext, seenAddress, sign } from './context.js'
import { hashOfKey, readMessage, refusing, servingKey } from './reading.js'
import { changedMeanwhile, type OneTimeUse } from './records.js'

/** A node's first certificate. Every refusal comes before anything is recorded or spent. */
export class Admission {
  constructor(
    private readonly desk: EnrollmentContext,
    private readonly attestors: readonly Attestor[],
    private readonly clients: Pick<ClientIssuer, 'issue'> | undefined,
  ) {}

  async enroll({ body, source }: RouteRequest, trail: Trail): Promise<Grant> {
    const { payload, text, evidence } = readMessage(enrollPayload, body)
    const { name } = payload
    Object.assign(trail, { node: name, attestor: payload.attestor })
    const attestor = this.#attestor(payload.attestor)
    const entry = (await this.desk.look()).folder.find(name)
    const identity = await attestor.attest({ name, entry, evidence, statement: statement('enroll', text), source })
    if (attestor.challenged) this.desk.challenges.redeem(payload.challenge)
    trail.subject = identity.subject
    // Only now, so that no stranger keeps the node waiting.
    return this.desk.inTurn(name, (snapshot) => {
      this.desk.records.refuseSpent(snapshot.folder, name, useOf(identity, payload))
      if (!isDeepStrictEqual(snapshot.folder.find(name), entry)) throw changedMeanwhile(name)
      return this.#admit(snapshot, payload, identity, source, trail)
    })
  }

  #admit(snapshot: Snapshot, payload: EnrollPayload, identity: Identity, source: string, trail: Trail): Promise<Grant> {
    const { folder } = snapshot
    const { name, request, clientRequest, claims } = payload
    const { names, records } = this.desk
    const entry = folder.find(name)
    const spec = entry ?? newNode(name, identity)
    if (!entry) names.refuseTaken(folder, spec)
    const choice = names.choose(folder, { spec, attested: identity.names, claims, source })
    const key = servingKey(request, name, choice.names)
    names.refuseWithheld(folder, name, choice)
    if (clientRequest !== undefined && !this.clients) throw noClientCertificates()
    if (clientRequest !== undefined && isRequestFor(clientRequest, key))
      throw new Refusal(400, 'key-reused', 'both requests have the same key', 'Make a key for each.')
    // A token is the operator's word, given since. A host key is only what the older records say.
    if (entry && payload.attestor !== 'token' && this.desk.enrollments.isBackFromRemoval(name)) throw wasRemoved(name)
    const before = entry ? folder.state.get(name) : {}
    // A token is the operator's word. With another proof the node would itself end certlet's login, and keep the key.
    if (before.holdsCaKey && hasLogin(spec) && payload.attestor !== 'token') throw holdsCaKey(name)

    return names.reserving(name, choice.names, async () => {
      // Not whoever enrolled last: anyone may do that first, without a client certificate.
      const heldByApplicant = before.enrollment?.joinedBy === identity.subject
      const client =
        clientRequest === undefined
          ? undefined
          : await this.clients?.issue({ name, request: clientRequest, heldByApplicant })
      trail.clientCertificate = client !== undefined
      const { grant, issued } = await sign(snapshot, { spec, request, key, choice })
      const byAgent = spec.managedBy === 'agent'
      // The key that is installed goes on renewing until the new one is confirmed: this enrollment may yet fail.
      const { current, holds } = (byAgent && before.enrollment) || {}
      const joinedBy = client ? identity.subject : before.enrollment?.joinedBy
      const memory: NodeState = {
        enrollment: {
          subject: identity.subject,
          names: identity.names,
          ...(current && { current, holds, replacement: issued.serial }),
          ...(joinedBy && { joinedBy }),
          given: choice.given,
          pending: issued,
          provenAt: issued.issuedAt,
        },
        sans: [...new Set([...(current?.sans ?? before.sans ?? []), ...issued.sans])],
        ...(byAgent && !current && { address: seenAddress(issued, source, before.address) }),
      }
      const once = useOf(identity, payload, key)
      await records.commit({ node: name, add: entry ? undefined : spec, once, issued, memory })
      Object.assign(trail, { outcome: 'issued', serial: issued.serial, names: issued.sans })
      return { ...grant, client }
    })
  }

  #attestor(name: string): Attestor {
    const attestor = this.attestors.find((each) => each.name === name)
    if (attestor) return attestor
    const hint = `Use what it takes: ${this.attestors.map((each) => each.name).join(', ')}.`
    throw new Refusal(403, 'attestor-off', `the service does not take the attestor ${name}`, hint)
  }
}

function useOf({ once }: Identity, { request, clientRequest }: EnrollPayload, key?: KeyObject): OneTimeUse | undefined {
  const keyOf = (pem: string): KeyObject => refusing(400, () => requestedKey(pem))
  const keys = () => [key ?? keyOf(request), ...(clientRequest === undefined ? [] : [keyOf(clientRequest)])]
  return once === undefined ? undefined : { id: once, keys: () => keys().map(hashOfKey) }
}

function wasRemoved(name: string): Refusal {
  const hint = `Enroll it with a token: certlet token create ${name}`
  return new Refusal(403, 'node-removed', `${name} was removed, and its entry is from before that`, hint)
}

function newNode(name: string, { target }: Identity): NodeSpec {
  if (target === undefined) {
    const hint = `Record it in the service's folder: certlet token create ${name}`
    throw new Refusal(403, 'unknown-node', `there is no node ${name}`, hint)
  }
  return refusing(400, () => checkNode({ name, target, role: 'worker', via: 'ssh', extraSans: [], managedBy: 'agent' }))
}

function holdsCaKey(name: string): Refusal {
  const hint = `Hand it over first, in the service's folder: certlet node edit ${name} --managed-by agent`
  return new Refusal(
    403,
    'holds-ca-key',
    `${name} holds the CA key, which certlet could then no longer take back`,
    hint,
  )
}

function noClientCertificates(): Refusal {
  const hint = 'Start the service with --client-cert, or enroll without it.'
  return new Refusal(403, 'client-cert-off', 'the service gives no client certificates', hint)
}
