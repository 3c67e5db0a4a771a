import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Server } from 'node:net'
import { join } from 'node:path'
import { secretVariable } from '../../secret-variables.js'
import { shellQuote } from '../../text.js'
import type { SshServices } from '../ssh/services.js'

// Sends ssh's question to certlet and prints the answer. No answer is a refusal.
export const RELAY = `process.exitCode = 1
const socket = require('node:net').connect(process.argv[1]).on('error', () => {})
socket.end([process.ppid, process.env.SSH_ASKPASS_PROMPT, process.argv[2]].join('\\n'))
socket.on('data', (answer) => { process.exitCode = 0; process.stdout.write(answer) })`

type Answers = Map<string, Promise<string | undefined>>

/** Answers ssh's prompts. ssh runs without a terminal, so that Ctrl-C does not end it. */
export class Askpass {
  private readonly cached: Answers = new Map()

  constructor(private readonly services: SshServices) {}

  /** Listens in a connection's private folder, and returns the environment that sends ssh there. */
  async listen(folder: string): Promise<{ env: Record<string, string>; server: Server }> {
    const [program, path] = [join(folder, 'askpass'), join(folder, 'ask')]
    const command = [process.execPath, '-e', RELAY, '--', path].map(shellQuote).join(' ')
    writeFileSync(program, `#!/bin/sh\nexec ${command} "$1"\n`, { mode: 0o700 })
    const asked: Answers = new Map()
    const server = createServer({ allowHalfOpen: true }, (socket) => {
      const chunks: Buffer[] = []
      socket.unref().on('error', () => {})
      socket.on('data', (chunk: Buffer) => chunks.push(chunk))
      socket.on('end', async () => {
        const answer = await this.answer(Buffer.concat(chunks).toString(), asked).catch(() => undefined)
        socket.end(answer === undefined ? '' : `${answer}\n`)
      })
    }).unref()
    await once(server.listen(path), 'listening')
    return { env: { SSH_ASKPASS: program, SSH_ASKPASS_REQUIRE: 'force' }, server }
  }

  private async answer(request: string, asked: Answers) {
    const [asker = '', kind = '', ...lines] = request.split('\n')
    const question = lines.join('\n').trim()
    const { options, clock } = this.services
    // A notice, such as that a FIDO key waits to be touched.
    if (kind === 'none') return undefined
    if (kind === 'confirm') return (await clock.prompter?.confirm(question)) ? 'yes' : undefined
    // ssh asks this only about a jump host, and adds an accepted key to known_hosts.
    if (/^The authenticity of host .*\(yes\/no/s.test(question)) {
      if (options.readOnly) return 'no'
      const confirm = async () =>
        options.acceptNewHostKey || clock.prompter?.confirm(question.replace(/\(yes\/no.*/, ''))
      return this.askOnce(question, async () => ((await confirm()) ? 'yes' : 'no'))
    }
    if (!/^Enter passphrase for /.test(question)) return clock.prompter?.secret(question)

    // If one process asks twice, the passphrase was wrong. The ssh for a jump host is another process.
    const wrong = asked.get(asker + question)
    if (wrong && wrong === this.cached.get(question)) this.cached.delete(question)
    const given = wrong ? undefined : secretVariable('CERTLET_SSH_PASSPHRASE')
    const passphrase = this.askOnce(question, async () => given || clock.prompter?.secret(question, 'lasting'))
    asked.set(asker + question, passphrase)
    return passphrase
  }

  private askOnce(question: string, ask: () => Promise<string | undefined>): Promise<string | undefined> {
    const answer = this.cached.get(question) ?? ask()
    this.cached.set(question, answer)
    return answer
  }
}
