import { InputError, messageOf } from '../../../lib/errors.js'

/** An older certlet would misread a newer format, and drop what it does not know on the next write. */
export function refuseNewerFormat(where: string, found: unknown, known: number): void {
  if (typeof found !== 'number' || found <= known) return
  throw new InputError(
    'newer-format',
    `${where}: format version ${found} is newer than this certlet reads (${known})`,
    'Upgrade certlet to the release that wrote the file.',
  )
}

export const CONFLICT_MARKER = /^(?:<{7}|>{7}|\|{7}|={7})(?: |$)/m

export function mergeConflict(where: string, remedy: string): InputError {
  return new InputError('merge-conflict', `${where}: a git merge conflict is not resolved`, remedy)
}

export function unreadable(path: string, error: unknown): InputError {
  const hint = 'Check that it is a file, and that you may read it.'
  return new InputError('unreadable-file', `cannot read ${path}: ${messageOf(error)}`, hint, { cause: error })
}
