import { readSmallFile } from '../../../../core/folder/pem-file.js'
import { unreadable } from '../../../../core/folder/storage/read-errors.js'
import { InputError } from '../../../../lib/errors.js'
import { decodeText } from '../../../../lib/text.js'
import type { Prover } from '../../attestors/attestor.js'
import { parseToken } from '../../protocol.js'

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
