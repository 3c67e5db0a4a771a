import { CredentialLog } from '../../../core/folder/credentials.js'
import { readSmallFile } from '../../../core/folder/pem-file.js'
import { unreadable } from '../../../core/folder/storage/read-errors.js'
import { forbidden, type Refusal } from '../../../core/service/http.js'
import { secretsEqual, sha256Hex } from '../../../lib/digest.js'
import { InputError } from '../../../lib/errors.js'
import { decodeText } from '../../../lib/text.js'
import { parseToken } from '../protocol.js'
import type { Attestor, Prover } from './attestor.js'

const ENDED = { revoked: 'was revoked', expired: 'has expired' }

/** Admits whoever presents a token that `token create` made for the name. The evidence is `token`. */
export function tokenAttestor(dir: string): Attestor {
  const credentials = new CredentialLog(dir).refresh()
  return {
    name: 'token',
    challenged: false,
    attest({ name, evidence }) {
      const refusal = (code: string, cause: string): Refusal =>
        forbidden(code, cause, `Make a new one in the service's folder: certlet token create ${name}`)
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
  }
}

/** `path` may be a pipe, and "-" is standard input. */
export function tokenProver(path: string): Prover {
  let token: string
  try {
    token = decodeText(readSmallFile(path === '-' ? '/dev/stdin' : path)).trim()
  } catch (error) {
    if (!path.includes('certlet1.')) throw unreadable(path, error)
    // The argument is not quoted, since it is the secret.
    const hint = 'Arguments are visible to every user. Put the token in a file, or pipe it to --token-file -.'
    throw new InputError('bad-token-file', '--token-file takes a file, not the token itself', hint)
  }
  const name = parseToken(token)?.name
  if (name) return { attestor: 'token', name, prove: async () => ({ token }) }
  const hint = 'It should hold the one line that certlet token create printed, and nothing else.'
  throw new InputError('bad-token-file', `${path} ${token === '' ? 'is empty' : 'does not hold a token'}`, hint)
}
