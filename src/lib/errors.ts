/** A failure that the operator can act on: a stable code, the cause, and the next step. Exit status 1. */
export class CertletError extends Error {
  readonly exitCode: number = 1

  /** In a hint, the word NAME stands for the node that the error is reported for. */
  constructor(
    readonly code: string,
    message: string,
    readonly hint: string,
    options?: ErrorOptions,
  ) {
    super(message, options)
  }
}

/** Bad input, found before anything changed. Exit status 2. */
export class InputError extends CertletError {
  override readonly exitCode = 2
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

/** The `code` of a CertletError, or of a system error such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined
}

/** What `read` returns, or `fallback` if it throws. For where the cause of a failure makes no difference. */
export function tryOr<T, F>(fallback: F, read: () => T): T | F {
  try {
    return read()
  } catch {
    return fallback
  }
}

export function asCertletError(error: unknown): CertletError {
  if (error instanceof CertletError) return error
  return new CertletError('unexpected', messageOf(error), 'Run again with DEBUG=certlet for the stack trace.', {
    cause: error,
  })
}

export const interruptedError = (): CertletError =>
  new CertletError('interrupted', 'stopped by an interrupt', 'Run the command again to finish.')
