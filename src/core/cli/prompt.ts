import { createInterface } from 'node:readline/promises'
import { Writable } from 'node:stream'
import { CertletError } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'

/** Asks on the terminal, if there is one. `aside` keeps the progress display out of the way meanwhile. */
export function terminalPrompter(aside = (ask: () => Promise<string>) => ask()): Prompter | undefined {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return undefined
  let queue: Promise<unknown> = Promise.resolve()
  const inTurn = (question: string, hidden: boolean): Promise<string> => {
    // Once a question is cancelled, so are those behind it.
    const answer = queue.then(() => aside(() => ask(question.split('\n').map(printable).join('\n'), hidden)))
    queue = answer
    return answer
  }
  return {
    secret: (question) => inTurn(`${question.replace(/:?\s*$/, '')}: `, true),
    text: async (question) => (await inTurn(`${question}: `, false)).trim(),
    confirm: async (question) => /^y(es)?$/i.test((await inTurn(`${question.trimEnd()} [y/N] `, false)).trim()),
  }
}

async function ask(question: string, hidden: boolean): Promise<string> {
  const output = hidden ? new Writable({ write: (_chunk, _encoding, done) => done() }) : process.stderr
  const lines = createInterface({ input: process.stdin, output, terminal: true })
  const cancel = new AbortController()
  lines.once('close', () => cancel.abort())
  lines.once('SIGINT', () => {
    process.kill(process.pid, 'SIGINT')
    cancel.abort()
  })
  if (hidden) process.stderr.write(question)
  try {
    return await lines.question(hidden ? '' : question, { signal: cancel.signal })
  } catch {
    throw new CertletError('cancelled', 'the question was not answered', 'Run the command again.')
  } finally {
    lines.close()
    if (hidden) process.stderr.write('\n')
  }
}
