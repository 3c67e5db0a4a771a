import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Server, type Socket } from 'node:net'
import { join } from 'node:path'
import { shellQuote } from '../../text.js'
import type { Shared } from '../ssh/shared.js'

// Sends ssh's question to certlet and prints the answer. No answer is a refusal.
export const RELAY = `process.exitCode = 1
const socket = require('node:net').connect(process.argv[1]).on('error', () => {})
socket.end([process.ppid, process.env.SSH_ASKPASS_PROMPT, process.argv[2]].join('\\n'))
socket.on('data', (answer) => { process.exitCode = 0; process.stdout.write(answer) })`

type Answers = Map<string, Promise<string | undefined>>

/** Answers the questions of ssh, which has no terminal of its own so that Ctrl-C does not end it. */
export class Askpass {
  private readonly kept: Answers = new Map()

  constructor(private readonly shared: Shared) {}

  /** Listens in a connection's private folder, and returns the environment that sends ssh there. */
  async listen(folder: string): Promise<{ env: Record<string, string>; server: Server }> {
    const [program, path] = [join(folder, 'askpass'), join(folder, 'ask')]
    const command = [process.execPath, '-e', RELAY, '--', path].map(shellQuote).join(' ')
    writeFileSync(program, `#!/bin/sh\nexec ${command} "$1"\n`, { mode: 0o700 })
    const asked: Answers = new Map()
    const server = createServer({ allowHalfOpen: true }, (socket) => this.serve(socket.unref(), asked)).unref()
    await once(server.listen(path), 'listening')
    return { env: { SSH_ASKPASS: program, SSH_ASKPASS_REQUIRE: 'force' }, server }
  }

  private serve(socket: Socket, asked: Answers): void {
    let request = ''
    socket.on('error', () => {})
    socket.setEncoding('utf8').on('data', (text: string) => {
      request += text
    })
    socket.on('end', async () => {
      const [asker = '', kind = '', ...lines] = request.split('\n')
      const answer = await this.answer(asker, kind, lines.join('\n').trim(), asked).catch(() => undefined)
      socket.end(answer === undefined ? '' : `${answer}\n`)
    })
  }

  private async answer(asker: string, kind: string, question: string, asked: Answers) {
    const { options, questions } = this.shared
    // A notice, such as that a FIDO key waits to be touched.
    if (kind === 'none') return undefined
    if (kind === 'confirm') return (await questions.prompter?.confirm(question)) ? 'yes' : undefined
    // Only a jump host's key comes this way, and ssh writes down whatever is accepted.
    if (/^The authenticity of host .*\(yes\/no/s.test(question)) {
      if (options.readOnly) return 'no'
      const confirm = async () =>
        options.acceptNewHostKey || questions.prompter?.confirm(question.replace(/\(yes\/no.*/, ''))
      return this.keep(question, async () => ((await confirm()) ? 'yes' : 'no'))
    }
    if (!/^Enter passphrase for /.test(question)) return questions.prompter?.secret(question)

    // If one process asks twice, the passphrase was wrong. The ssh for a jump host is another process.
    const wrong = asked.get(asker + question)
    if (wrong && wrong === this.kept.get(question)) this.kept.delete(question)
    const given = wrong ? undefined : process.env.CERTLET_SSH_PASSPHRASE?.replace(/\r?\n$/, '')
    const passphrase = this.keep(question, async () => given || questions.prompter?.secret(question, 'lasting'))
    asked.set(asker + question, passphrase)
    return passphrase
  }

  private keep(question: string, ask: () => Promise<string | undefined>): Promise<string | undefined> {
    const answer = this.kept.get(question) ?? ask()
    this.kept.set(question, answer)
    return answer
  }
}
