import type { KeyObject } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import { checkNode } from '../../../core/folder/config/schema.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { forbidden, Refusal } from '../../../core/service/http.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import { isRequestFor, requestedKey } from '../../../lib/x509/request.js'
import type { Attestor, Identity } from '../attestors/attestor.js'
import type { EnrollPayload, Grant } from '../protocol.js'
import { type EnrollmentContext, issueGrant, seenAddress } from './context.js'
import { changedMeanwhile, type OneTimeUse } from './records.js'
import { checkServingRequest, hashOfKey, refusing, type SignedRequest } from './requests.js'

type EnrollRequest = SignedRequest<EnrollPayload>

/** Gives a node its first certificate. Every refusal comes before anything is recorded, or a credential is used up. */
export async function handleEnroll(context: EnrollmentContext, signed: EnrollRequest): Promise<Grant> {
  const { payload, statement, evidence, source, audit } = signed
  const { name } = payload
  audit.attestor = payload.attestor
  const attestor = findAttestor(context.options.attestors, payload.attestor)
  const entry = (await context.refresh()).folder.find(name)
  const identity = await attestor.attest({ name, entry, evidence, statement, source })
  if (attestor.challenged) context.challenges.redeem(payload.challenge)
  audit.subject = identity.subject
  // The lock comes after the attestation, so that an unknown client cannot keep the node waiting.
  return context.withNodeLock(name, (snapshot) => {
    context.records.refuseSpent(snapshot.folder, name, oneTimeUseOf(identity, payload))
    if (!isDeepStrictEqual(snapshot.folder.find(name), entry)) throw changedMeanwhile(name)
    return admit(context, snapshot, signed, identity)
  })
}

function admit(context: EnrollmentContext, snapshot: Snapshot, signed: EnrollRequest, identity: Identity) {
  const { folder } = snapshot
  const { payload, source, audit } = signed
  const { name, request, clientRequest } = payload
  const { names, records } = context
  const { clients } = context.options
  const entry = folder.find(name)
  const spec = entry ?? newNode(name, identity)
  if (!entry) names.refuseTaken(folder, spec)
  const choice = names.choose(folder, spec, identity.names, signed)
  const key = checkServingRequest(request, name, choice.names)
  names.refuseWithheld(folder, name, choice)
  if (clientRequest !== undefined && !clients) {
    const hint = 'Start the service with --client-cert, or enroll without it.'
    throw forbidden('client-cert-off', 'the service gives no client certificates', hint)
  }
  if (clientRequest !== undefined && isRequestFor(clientRequest, key))
    throw new Refusal(400, 'key-reused', 'both requests have the same key', 'Make a key for each.')
  // A token shows that the operator wants this enrollment. Any other evidence rests on the folder's records.
  if (entry && payload.attestor !== 'token') refuseWithoutToken(context, folder, entry)
  const before = entry ? folder.state.get(name) : {}

  return names.withReserved(name, choice.names, async () => {
    // Not the identity that enrolled last: anyone could enroll first without a client certificate.
    const heldByApplicant = before.enrollment?.joinedBy === identity.subject
    const client =
      clientRequest === undefined ? undefined : await clients?.issue({ name, request: clientRequest, heldByApplicant })
    audit.clientCertificate = client !== undefined
    const { grant, issued } = await issueGrant(snapshot, { spec, request, key, choice })
    const byAgent = spec.managedBy === 'agent'
    // This enrollment may still fail, so the installed key can renew until the node confirms the new one.
    const { current, holds } = (byAgent && before.enrollment) || {}
    const joinedBy = client ? identity.subject : before.enrollment?.joinedBy
    const state: NodeState = {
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
    const once = oneTimeUseOf(identity, payload, key)
    await records.commit({ node: name, add: entry ? undefined : spec, once, issued, state })
    Object.assign(audit, { outcome: 'issued', serial: issued.serial, names: issued.sans })
    return { ...grant, client }
  })
}

function findAttestor(attestors: readonly Attestor[], name: string): Attestor {
  const attestor = attestors.find((each) => each.name === name)
  if (attestor) return attestor
  const hint = `Use one that it accepts: ${attestors.map((each) => each.name).join(', ')}.`
  throw forbidden('attestor-off', `the service does not accept the attestor ${name}`, hint)
}

function oneTimeUseOf(
  { once }: Identity,
  { request, clientRequest }: EnrollPayload,
  key?: KeyObject,
): OneTimeUse | undefined {
  const keyOf = (pem: string): KeyObject => refusing(400, () => requestedKey(pem))
  const keys = () => [key ?? keyOf(request), ...(clientRequest === undefined ? [] : [keyOf(clientRequest)])]
  return once === undefined ? undefined : { id: once, keys: () => keys().map(hashOfKey) }
}

function refuseWithoutToken({ enrollments }: EnrollmentContext, folder: ClusterFolder, entry: NodeSpec): void {
  const { name } = entry
  if (enrollments.isBackFromRemoval(name)) {
    const hint = `Enroll it with a token: certlet token create ${name}`
    throw forbidden('node-removed', `${name} was removed, and its entry is from before the removal`, hint)
  }
  // Enrolling ends certlet's login to the node, so the node would keep the key.
  if (folder.state.get(name).holdsCaKey && hasLogin(entry)) {
    const cause = `${name} holds the CA key, and certlet could not take that back once the node is enrolled`
    const hint = `Hand it over first, in the service's folder: certlet node edit ${name} --managed-by agent`
    throw forbidden('holds-ca-key', cause, hint)
  }
}

function newNode(name: string, { target }: Identity): NodeSpec {
  if (target === undefined) {
    const hint = `Record it in the service's folder: certlet token create ${name}`
    throw forbidden('unknown-node', `there is no node ${name}`, hint)
  }
  return refusing(400, () => checkNode({ name, target, managedBy: 'agent' }))
}
