import { setImmediate } from 'node:timers/promises'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { type SerialQueue, serialQueue } from '../../../lib/serial-queue.js'
import type { Unsigned } from '../../../lib/x509/signature.js'
import signSource from './sign.sh?raw'

const SIGN: NodeScript = { entry: 'sign_requests', sources: [signSource] }
// Each signature is one run of openssl, so that a full batch takes about half a second.
const MAX_BATCH = 100

interface Batch {
  requests: string[]
  reply: Promise<Reply>
}

/** Gathers the signatures that one control plane is to make. One script runs at a time, as sshd limits sessions. */
export class SigningQueue {
  readonly #inTurn: SerialQueue = serialQueue()
  /** The batch that has not been sent yet. */
  #open: Batch | undefined

  constructor(private readonly node: RemoteNode) {}

  /** The signature is not verified. `stderr` may say why it is empty. */
  async sign(
    { body, hash }: Pick<Unsigned, 'body' | 'hash'>,
    keyPath: string,
  ): Promise<{ signature: Buffer; stderr: string }> {
    if (!this.#open || this.#open.requests.length === MAX_BATCH) this.#open = this.#newBatch()
    const { requests, reply } = this.#open
    const id = requests.length
    requests.push(`${id} ${hash} ${body.toString('base64')} ${keyPath}`)
    const answer = await reply
    return { signature: signatureIn(answer.text(`signature ${id}`) ?? ''), stderr: answer.stderr }
  }

  #newBatch(): Batch {
    const requests: string[] = []
    const reply = this.#inTurn(async () => {
      // Lets the other certificates of the same node join.
      await setImmediate()
      if (this.#open?.requests === requests) this.#open = undefined
      return this.node.run(SIGN, { requests: requests.join('\n') })
    })
    return { requests, reply }
  }
}

/** Reads what `openssl dgst -hex` prints, such as "RSA-SHA256(stdin)= 0a1b…". Empty if there is no signature. */
export const signatureIn = (text: string): Buffer => Buffer.from(/= ([\da-f]{2,4096})$/m.exec(text)?.[1] ?? '', 'hex')
