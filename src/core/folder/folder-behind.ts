import { CertletError } from '../../lib/errors.js'

/** Refuses to undo what was done from a newer checkout of the cluster folder. `otherwise` says how to go ahead anyway. */
export function folderBehind(cause: string, otherwise: string): CertletError {
  return new CertletError('folder-behind', cause, `Bring this checkout up to date (git pull). ${otherwise}`)
}
