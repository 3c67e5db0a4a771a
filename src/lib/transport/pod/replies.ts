import { gunzipSync } from 'node:zlib'
import { CertletError, codeOf } from '../../errors.js'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import type { RunResult } from '../transport.js'
import { PART_BYTES, REPLY_BYTES } from './agent.js'

// One more than the largest reply needs, since gzip adds a little to what it cannot compress.
const MAX_PARTS = Math.ceil(REPLY_BYTES / PART_BYTES) + 1

const badReply = (): CertletError =>
  new CertletError('bad-reply', "the pod's reply cannot be read", 'Check that gzip and base64 work on the node.')

/** One script's reply, which arrives in parts under the keys out-NUMBER.0, out-NUMBER.1 and so on. */
export class ReplyParts {
  readonly #parts: Buffer[] = []

  constructor(
    private readonly connection: string,
    private readonly number: number,
  ) {}

  /** Takes the next parts from a Secret's data. Returns the result once the last part is there. */
  take(data: Record<string, string | null>): RunResult | undefined {
    for (;;) {
      const text = data[`out-${this.number}.${this.#parts.length}`]
      if (text === undefined) return undefined
      const part = Buffer.from(text ?? '', 'base64')
      if (this.#parts.push(part) > MAX_PARTS) throw tooMuchOutput()
      if (part.length !== PART_BYTES) return this.#result()
    }
  }

  #result(): RunResult {
    const bytes = this.#unzipped()
    if (bytes.length >= REPLY_BYTES) throw tooMuchOutput()
    const text = bytes.toString()
    const status = new RegExp(`\\n${this.connection} exit (\\d+)\\n`).exec(text)
    if (!status) throw badReply()
    if (bytes.length - status[0].length > OUTPUT_LIMIT) throw tooMuchOutput()
    const stderr = text.slice(status.index + status[0].length)
    return { exitCode: Number(status[1]), stdout: text.slice(0, status.index), stderr }
  }

  #unzipped(): Buffer {
    try {
      return gunzipSync(Buffer.concat(this.#parts), { maxOutputLength: REPLY_BYTES })
    } catch (error) {
      throw codeOf(error) === 'ERR_BUFFER_TOO_LARGE' ? tooMuchOutput() : badReply()
    }
  }
}
