import { asCertletError, CertletError } from '../../lib/errors.js'

/** The same error, naming the node that it is about. */
export function withNodeName(name: string, error: unknown): CertletError {
  const { code, message, hint, cause } = asCertletError(error)
  return new CertletError(code, `${name}: ${message}`, hint.replace(/\bNAME\b/g, name), { cause })
}
