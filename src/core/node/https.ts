// The operator's end of templates/node/https.sh.
import { SECOND } from '../../lib/duration.js'
import { lastLine } from './reply.js'

/** The default of $https_seconds. */
export const REQUEST_TIMEOUT_MS = 10 * SECOND

export interface NodeResponse {
  status: number
  body: string
}

/** Reads $response. Undefined if there was no answer. */
export function readResponse(response = ''): NodeResponse | undefined {
  const status = /^HTTP\/1\.\d ([1-5]\d\d)/.exec(response)?.[1]
  if (!status) return undefined
  const blankLine = /\r?\n\r?\n/.exec(response)
  return { status: Number(status), body: blankLine ? response.slice(blankLine.index + blankLine[0].length) : '' }
}

/** One line on a request that failed: the message of a Kubernetes Status, or else the end of the body. */
export function whyRefused(response: NodeResponse | undefined): string {
  if (!response) return 'no answer'
  const { status, body } = response
  return lastLine(/"message": ?"((?:[^"\\]|\\.)*)/.exec(body)?.[1] ?? body) || `status ${status}`
}
