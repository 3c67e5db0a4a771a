import type { KeyObject } from 'node:crypto'
import { Refusal } from '../../../core/service/http.js'
import { asCertletError } from '../../../lib/errors.js'
import { readRequest } from '../../../lib/x509/request.js'
import { NODES_GROUP, nodeUser } from '../../../lib/x509/subject.js'

/** Kubernetes copies the subject of a request into the certificate, so this check is all that binds it to the node. */
export function checkClientRequest(pem: string, name: string): KeyObject {
  const { publicKey, commonName, organisations, sans, otherNames, asksForCa } = read(pem)
  if (commonName !== nodeUser(name)) throw refuse(`its common name is not ${nodeUser(name)}`)
  if (organisations.length !== 1 || organisations[0] !== NODES_GROUP)
    throw refuse(`its organisation is not ${NODES_GROUP} alone`)
  if (sans.length + otherNames.length > 0) throw refuse('it asks for alternative names')
  if (asksForCa) throw refuse('it asks to be a CA')
  return publicKey
}

function read(pem: string): ReturnType<typeof readRequest> {
  try {
    return readRequest(pem)
  } catch (error) {
    throw refuse(asCertletError(error).message.replace('the certificate request is refused: ', ''))
  }
}

function refuse(cause: string): Refusal {
  const message = `the request for a client certificate is refused: ${cause}`
  return new Refusal(400, 'bad-request', message, 'Let "certlet agent enroll --client-cert" make the request.')
}
