import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { CertletError, codeOf, messageOf } from '../../errors.js'
import { memoize } from '../../memoize.js'
import { noAnswerWithin } from '../../net/failures.js'
import { serialQueue } from '../../serial-queue.js'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import { closeOnAbort, connectionLost, lastLines } from '../failures.js'
import type { OpenTransport } from '../transport.js'
import { Deadline, type GuestAgent, guestExec, guestUnreachable, notAnAgent, START_THE_AGENT } from './agent.js'
import { type GuestChannel, openGuest } from './guest.js'

// Never part of JSON. Sent, it resets the agent's parser; received, it begins the answer to guest-sync-delimited.
const DELIMITER = '\xff'
// Output comes as base64.
const MAX_LINE_BYTES = 1.5 * OUTPUT_LIMIT
const FIRST_SYNC_MS = 1000
const LINGER_MS = 1000
const BUSY_PAUSE_MS = 100
const MAY_BE_BUSY = `${START_THE_AGENT} The socket serves one client at a time: libvirt or another run may hold it.`

const OPEN_FAILURES: Record<string, [reason: string, hint: string]> = {
  ENOENT: ['there is no such socket', 'Run certlet on the hypervisor, with the guest running; or correct --target.'],
  ECONNREFUSED: ['nothing listens there', START_THE_AGENT],
  EACCES: ['permission denied', 'Run certlet as a user who may write to that socket.'],
  'connection-lost': ['the channel closed', START_THE_AGENT],
}

/**
 * Opens guests by their agents' sockets. A socket stays open for all the work on a node, which keeps other runs away
 * as the node's lease does over SSH. So two transports of one command must share it.
 */
export class Qga {
  readonly #sockets = new Map<string, AgentSocket>()

  constructor(private readonly timeoutMs: number) {}

  async connect(target: string, pin: string | undefined, signal: AbortSignal): Promise<OpenTransport> {
    const shared = this.#sockets.get(target)
    const socket = shared && !shared.failure ? shared : new AgentSocket(target)
    this.#sockets.set(target, socket)
    socket.users++
    closeOnAbort(signal, () => {
      if (--socket.users === 0) socket.close()
    })
    await socket.open(this.timeoutMs)
    const send: GuestAgent['send'] = (request, deadline) =>
      signal.aborted ? Promise.reject(connectionLost()) : socket.send(request, deadline)
    const shell: GuestChannel['shell'] = (input, deadline) =>
      guestExec({ target, send }, { arg: ['-s'], 'input-data': Buffer.from(input).toString('base64') }, deadline)
    return openGuest({ target, privateInput: true, shell }, pin, this.timeoutMs)
  }
}

/** The agent's Unix socket. It serves one client and one request at a time, so requests queue here. */
class AgentSocket {
  users = 0
  /** Set once it has closed. */
  failure: Error | undefined
  #socket: Socket | undefined
  readonly #queue = serialQueue()
  /** False while the channel may hold a partial request, or the answer to another request. */
  #synchronised = false
  #partial = ''
  #waiter: { line(text: string): void; fail(error: Error): void } | undefined

  constructor(private readonly path: string) {}

  readonly open = memoize(async (timeoutMs: number) => {
    const deadline = new Deadline(timeoutMs)
    try {
      await this.#dial(deadline)
      await this.#synchronise(deadline)
    } catch (error) {
      this.close()
      if (codeOf(error) === 'timeout') throw guestUnreachable(this.path, noAnswerWithin(timeoutMs), MAY_BE_BUSY)
      const known = OPEN_FAILURES[codeOf(error) ?? '']
      if (known) throw guestUnreachable(this.path, ...known)
      throw error instanceof CertletError ? error : guestUnreachable(this.path, lastLines(messageOf(error)))
    }
  })

  async send(request: object, deadline: Deadline): Promise<string> {
    const leftMs = deadline.left()
    const turn = this.#queue(async () => {
      if (!this.#synchronised) await this.#synchronise(deadline)
      this.#synchronised = false
      const answer = await this.#exchange(JSON.stringify(request), () => true, deadline.left(), deadline)
      this.#synchronised = true
      return Buffer.from(answer, 'latin1').toString()
    })
    return deadline.within(leftMs, turn)
  }

  close(failure: Error = connectionLost()): void {
    this.failure ??= failure
    this.#waiter?.fail(this.failure)
    // Closing on an unread answer resets the connection, and an agent that listens on the socket itself then exits.
    this.#socket?.end().unref()
    setTimeout(() => this.#socket?.destroy(), LINGER_MS).unref()
  }

  /** A Unix socket answers at once. EAGAIN means that other clients fill its queue. */
  async #dial(deadline: Deadline): Promise<void> {
    const socket = connect({ path: this.path })
    try {
      await once(socket, 'connect')
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') throw error
      await sleep(Math.min(BUSY_PAUSE_MS, deadline.left()))
      return this.#dial(deadline)
    }
    this.#socket = socket.setEncoding('latin1').on('data', (text: string) => this.#receive(text))
    socket.on('error', () => this.close()).on('close', () => this.close())
  }

  /** Repeats the request, because anything sent before the agent has started may be lost. */
  async #synchronise(deadline: Deadline): Promise<void> {
    for (let retryMs = FIRST_SYNC_MS; !this.#synchronised; retryMs *= 2) {
      const waitMs = Math.min(retryMs, deadline.left())
      const id = randomInt(2 ** 31)
      const request = DELIMITER + JSON.stringify({ execute: 'guest-sync-delimited', arguments: { id } })
      const echo = new RegExp(`${DELIMITER}\\{\\s*"return":\\s*${id}\\s*\\}`)
      try {
        await this.#exchange(request, (line) => echo.test(line), waitMs, deadline)
        this.#synchronised = true
      } catch (error) {
        if (codeOf(error) !== 'timeout') throw error
      }
    }
  }

  #exchange(request: string, isAnswer: (line: string) => boolean, waitMs: number, whole: Deadline): Promise<string> {
    const answer = new Promise<string>((resolve, reject) => {
      if (this.failure) return reject(this.failure)
      this.#waiter = { line: (text) => isAnswer(text) && resolve(text), fail: reject }
      this.#socket?.write(`${request}\n`, 'latin1')
    })
    return whole.within(waitMs, answer)
  }

  #receive(text: string): void {
    if (this.failure) return
    const [first = '', ...others] = text.split('\n')
    const lines = [this.#partial + first, ...others]
    this.#partial = lines.pop() ?? ''
    for (const line of lines) {
      // QEMU's monitor, whose socket often lies beside the agent's, greets first.
      if (line.startsWith('{"QMP"')) this.close(notAnAgent(this.path))
      else this.#waiter?.line(line)
    }
    if (this.#partial.length > MAX_LINE_BYTES) this.close(tooMuchOutput())
  }
}
