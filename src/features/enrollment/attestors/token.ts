import { timingSafeEqual } from 'node:crypto'
import { CredentialLog } from '../../../core/folder/credentials.js'
import { Refusal } from '../../../core/service/http.js'
import { parseToken } from '../protocol.js'
import { hashOfSecret } from '../tokens.js'
import type { Attestor } from './attestor.js'

const ENDED = { revoked: 'was revoked', expired: 'has expired' }

/** Believes whoever shows a token that `token create` made for the name. The evidence is `token`. */
export function tokenAttestor(dir: string): Attestor {
  const credentials = new CredentialLog(dir).refresh()
  return {
    name: 'token',
    challenged: false,
    attest({ name, evidence }) {
      const refusal = (code: string, cause: string): Refusal =>
        new Refusal(403, code, cause, `Make a new one in the service's folder: certlet token create ${name}`)
      const shown = parseToken(evidence.token ?? '')
      const token = shown && credentials.refresh().token(shown.id)
      // Only the holder of the secret learns more than this.
      if (!token || !isSame(hashOfSecret(shown.secret), token.hash))
        throw refusal('credential-unknown', 'the service does not know this token')
      if (token.node !== name) throw refusal('wrong-node', `token ${token.id} is for ${token.node}, not for ${name}`)
      const status = credentials.statusOf(token)
      // A used one may be a repeat, which the service tells by its keys.
      if (status !== 'valid' && status !== 'used')
        throw refusal(`credential-${status}`, `token ${token.id} ${ENDED[status]}`)
      return { subject: `token:${token.id}`, names: [], once: token.id }
    },
    describe: () => ({}),
  }
}

function isSame(one: string, other: string): boolean {
  const [a, b] = [Buffer.from(one), Buffer.from(other)]
  return a.length === b.length && timingSafeEqual(a, b)
}
