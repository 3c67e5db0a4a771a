import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { codeOf, messageOf } from '../../errors.js'
import { withTimeout } from '../../net/dial.js'
import { noAnswerWithin } from '../../net/failures.js'
import { serialQueue } from '../../serial-queue.js'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import { type AgentRequest, Deadline, type GuestAgent } from './exec.js'
import { guestUnreachable, notAnAgent, START_THE_AGENT } from './failures.js'

// Never part of JSON. Sent, it resets the agent's parser; received, it begins the answer to guest-sync-delimited.
const DELIMITER = '\xff'
// Output comes as base64.
const MAX_LINE_BYTES = 1.5 * OUTPUT_LIMIT
const FIRST_SYNC_MS = 1000
const LINGER_MS = 1000
const BUSY_PAUSE_MS = 100

const DIAL_FAILURES: Record<string, [reason: string, hint: string]> = {
  ENOENT: ['there is no such socket', 'Run certlet on the hypervisor, with the guest running; or correct --target.'],
  ECONNREFUSED: ['nothing listens there', START_THE_AGENT],
  EACCES: ['permission denied', 'Run certlet as a user who may write to that socket.'],
}

/** The agent's Unix socket. It serves one client and one request at a time, so requests queue here. */
export class AgentSocket implements GuestAgent {
  readonly #queue = serialQueue()
  /** False while the channel may hold a partial request, or the answer to another request. */
  #synchronised = false
  #partial = ''
  #failure: Error | undefined
  #waiter: { line(text: string): void; fail(error: Error): void } | undefined

  private constructor(
    readonly target: string,
    private readonly socket: Socket,
  ) {
    socket.setEncoding('latin1')
    socket.on('data', (text: string) => this.#receive(text))
    socket.on('error', () => this.close())
    socket.on('close', () => this.close())
  }

  static async open(path: string, timeoutMs: number): Promise<AgentSocket> {
    const deadline = new Deadline(timeoutMs)
    let agent: AgentSocket | undefined
    try {
      agent = new AgentSocket(path, await dialSocket(path, deadline))
      await agent.#synchronise(deadline)
      return agent
    } catch (error) {
      agent?.close()
      if (codeOf(error) === 'connection-lost') throw guestUnreachable(path, 'the channel closed')
      if (codeOf(error) !== 'timeout') throw error
      const hint = `${START_THE_AGENT} The socket serves one client at a time: libvirt or another run may hold it.`
      throw guestUnreachable(path, noAnswerWithin(timeoutMs), hint)
    }
  }

  get closed(): boolean {
    return this.#failure !== undefined
  }

  async send(request: AgentRequest, deadline: Deadline): Promise<string> {
    const leftMs = deadline.left()
    const turn = this.#queue(async () => {
      if (!this.#synchronised) await this.#synchronise(deadline)
      this.#synchronised = false
      const answer = await this.#exchange(JSON.stringify(request), () => true, deadline.left(), deadline)
      this.#synchronised = true
      return Buffer.from(answer, 'latin1').toString()
    })
    return withTimeout(turn, leftMs, () => timedOut(deadline.timeoutMs))
  }

  close(failure: Error = connectionLost()): void {
    if (this.#failure) return
    this.#failure = failure
    this.#waiter?.fail(failure)
    // Closing on an unread answer resets the connection, and an agent that listens on the socket itself then exits.
    this.socket.end().unref()
    setTimeout(() => this.socket.destroy(), LINGER_MS).unref()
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
      if (this.#failure) return reject(this.#failure)
      this.#waiter = { line: (text) => isAnswer(text) && resolve(text), fail: reject }
      this.socket.write(`${request}\n`, 'latin1')
    })
    return withTimeout(answer, waitMs, () => timedOut(whole.timeoutMs))
  }

  #receive(text: string): void {
    if (this.#failure) return
    const [first = '', ...others] = text.split('\n')
    const lines = [this.#partial + first, ...others]
    this.#partial = lines.pop() ?? ''
    for (const line of lines) {
      // QEMU's monitor, whose socket often lies beside the agent's, greets first.
      if (line.startsWith('{"QMP"')) this.close(notAnAgent(this.target))
      else this.#waiter?.line(line)
    }
    if (this.#partial.length > MAX_LINE_BYTES) this.close(tooMuchOutput())
  }
}

async function dialSocket(path: string, deadline: Deadline): Promise<Socket> {
  for (;;) {
    const leftMs = deadline.left()
    const socket = connect({ path })
    try {
      await withTimeout(once(socket, 'connect'), leftMs, () => timedOut(deadline.timeoutMs))
      return socket
    } catch (error) {
      socket.destroy()
      const code = codeOf(error) ?? ''
      if (code === 'timeout') throw error
      // EAGAIN: other clients fill the socket's queue.
      if (code !== 'EAGAIN') {
        const [reason, hint] = DIAL_FAILURES[code] ?? [lastLines(messageOf(error))]
        throw guestUnreachable(path, reason, hint)
      }
      await sleep(BUSY_PAUSE_MS)
    }
  }
}
