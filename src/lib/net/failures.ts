import { codeOf } from '../errors.js'

// undici's parser is WebAssembly, for which V8 reserves 10 GB of addresses. No flag turns that off once Node is running.
const NO_ADDRESS_SPACE =
  "certlet's HTTP parser needs 12 GB of address space. Raise ulimit -v or LimitAS, or start node with --disable-wasm-trap-handler"

export const systemError = (code: string, message: string): Error => Object.assign(new Error(message), { code })
export const noAnswerWithin = (timeoutMs: number): string => `no answer within ${timeoutMs / 1000}s`
export const connectionClosed = (): Error => systemError('ECONNRESET', 'it closed the connection')
export const timedOut = (timeoutMs: number): Error => systemError('ETIMEDOUT', noAnswerWithin(timeoutMs))

/** Gives an error of undici's the code that Node uses. The bytes in a parser's error are dropped: they may be secret. */
export function withSystemCode(error: unknown): unknown {
  if (!(error instanceof Error)) return error
  const code = codeOf(error)
  if (code === 'UND_ERR_SOCKET' || code === 'UND_ERR_RES_CONTENT_LENGTH_MISMATCH') return connectionClosed()
  if (code === 'UND_ERR_HEADERS_OVERFLOW') return systemError('HPE_HEADER_OVERFLOW', 'its headers are too long')
  if (/Cannot allocate Wasm memory/.test(error.message)) return systemError('ENOMEM', NO_ADDRESS_SPACE)
  if (error.name !== 'HTTPParserError') return error
  return /EOF/.test(error.message) ? connectionClosed() : systemError('HPE_INVALID', 'its answer is not HTTP')
}
