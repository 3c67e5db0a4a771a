import { CertletError } from '../../lib/errors.js'

/** The error for a change that would undo one from a newer checkout. `otherwise` says how to go ahead anyway. */
export function folderBehind(cause: string, otherwise: string): CertletError {
  return new CertletError('folder-behind', cause, `Bring this checkout up to date (git pull). ${otherwise}`)
}
