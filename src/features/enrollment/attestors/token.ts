import { CredentialLog } from '../../../core/folder/credentials.js'
import { Refusal } from '../../../core/service/http.js'
import { secretsEqual, sha256Hex } from '../../../lib/digest.js'
import { parseToken } from '../protocol.js'
import type { Attestor } from './attestor.js'

const ENDED = { revoked: 'was revoked', expired: 'has expired' }

/** Admits whoever presents a token that `token create` made for the name. The evidence is `token`. */
export function tokenAttestor(dir: string): Attestor {
  const credentials = new CredentialLog(dir).refresh()
  return {
    name: 'token',
    challenged: false,
    attest({ name, evidence }) {
      const refusal = (code: string, cause: string): Refusal =>
        new Refusal(403, code, cause, `Make a new one in the service's folder: certlet token create ${name}`)
      const presented = parseToken(evidence.token ?? '')
      const token = presented && credentials.refresh().token(presented.id)
      // Only the holder of the secret learns more than this.
      if (!token || !secretsEqual(sha256Hex(presented.secret), token.hash))
        throw refusal('credential-unknown', 'the service does not know this token')
      if (token.node !== name) throw refusal('wrong-node', `token ${token.id} is for ${token.node}, not for ${name}`)
      const status = credentials.statusOf(token)
      // A used token may be a repeated request. The service recognises that later, by its keys.
      if (status !== 'valid' && status !== 'used')
        throw refusal(`credential-${status}`, `token ${token.id} ${ENDED[status]}`)
      return { subject: `token:${token.id}`, names: [], once: token.id }
    },
    describe: () => ({}),
  }
}
