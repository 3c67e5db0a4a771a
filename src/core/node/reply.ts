import { createPublicKey, type KeyObject } from 'node:crypto'
import { CertletError, tryOr } from '../../lib/errors.js'
import { quoted, shorten } from '../../lib/text.js'
import type { RunResult } from '../../lib/transport/transport.js'
import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'

const MAX_CERTIFICATES_TEXT = 256 * 1024

/** What a node script printed, by section. None of it is trusted. */
export class Reply {
  readonly #sections = new Map<string, string[]>()

  /** `stderr` is the last line of the script's standard error, as it is appended to a message. */
  constructor(
    stdout: string,
    mark: string,
    readonly stderr = '',
  ) {
    // Whatever comes before the first mark is from the login, such as a banner.
    for (const part of stdout.split(`\n${mark} `).slice(1)) {
      const end = `${part}\n`.indexOf('\n')
      const name = part.slice(0, end)
      const texts = this.#sections.get(name) ?? []
      texts.push(part.slice(end + 1))
      this.#sections.set(name, texts)
    }
  }

  has(name: string): boolean {
    return this.#sections.has(name)
  }

  text(name: string): string | undefined {
    return this.#sections.get(name)?.[0]?.trim()
  }

  all(name: string): readonly string[] {
    return this.#sections.get(name) ?? []
  }

  /** The sections whose names begin with a word, under the rest of their names. */
  about(word: string): Reply {
    const part = new Reply('', '')
    for (const [name, texts] of this.#sections) {
      if (name.startsWith(`${word} `)) part.#sections.set(name.slice(word.length + 1), texts)
    }
    return part
  }

  certificates(name: string): Certificate[] {
    return certificatesIn(this.text(name) ?? '')
  }

  /** Null if openssl could not read the key; undefined if it was not asked. */
  publicKey(name: string): KeyObject | null | undefined {
    const pem = this.text(name)
    return pem === undefined ? undefined : tryOr(null, () => createPublicKey(pem))
  }

  /** A generation's name, which goes back into a script; empty for none. */
  generation(name: string): string {
    const text = this.text(name) ?? ''
    if (/^(gen-[A-Za-z0-9-]{1,64})?$/.test(text)) return text
    throw badReply(`${quoted(text)} is not a generation's name`)
  }
}

/** A file that is missing, damaged or absurdly large holds no certificates. */
export function certificatesIn(text: string): Certificate[] {
  return text.length > MAX_CERTIFICATES_TEXT ? [] : tryOr([], () => parseCertificates(text))
}

export function badReply(why: string): CertletError {
  return new CertletError(
    'bad-reply',
    `the node's reply cannot be understood: ${why}`,
    'Check that the target is a Linux machine where this user can run sh.',
  )
}

export function lastLine(text: string): string {
  return shorten(text.trim().split('\n').at(-1) ?? '')
}

const BE_ROOT =
  'Log in as root, or as a user with sudo: see --user and --sudo. SELinux can deny a guest agent this: see ausearch -m avc.'

/** The message and the hint for each code that a script can give to `fail`. */
export type ErrorTexts = Record<string, (detail: string, stderr: string) => [message: string, hint: string]>

/** A script called `fail`. */
export class ScriptError extends CertletError {
  /** Whether the script was sent twice, so that its first run may have done the work. */
  repeated = false
}

/** A script did not reach its end: it was killed, or the node has no working shell. */
export class ScriptCutShort extends CertletError {}

const FAILURES: ErrorTexts = {
  'cannot-write': (folder, said) => [
    // The reason alone: the command's own path may be random, and equal failures are printed once.
    `cannot write in ${folder}${said.replace(/\(.*: /, '(')}`,
    /denied|not permitted/i.test(said)
      ? BE_ROOT
      : 'The disk may be full or read-only: check df and mount on the node, then run this again.',
  ],
  'cannot-read': (folder) => [`cannot read ${folder}`, BE_ROOT],
  'no-key': (detail) => [
    `openssl on the node could not make a key: ${lastLine(detail)}`,
    'Repair openssl on the node, or choose another keyType in certlet.yaml.',
  ],
  'cannot-seal': () => [
    'openssl on the node could not seal or open a secret',
    'Repair openssl on the node: it needs the curve P-256, and the commands ec, pkeyutl and enc.',
  ],
  'sealing-key-gone': () => [
    'the one-time key that a secret was sealed to is gone from the node',
    "Run this again. If it recurs, see what ends a login's background processes there.",
  ],
  'output-recorded': () => [
    "the node's sudo records what it prints, and without openssl it cannot seal the CA key",
    'Install openssl on the node, or try another control plane.',
  ],
  busy: (owner) => [`another run is working on this node (${owner})`, 'Let it finish, then run this again.'],
  'changed-meanwhile': () => ["another run changed the node's pair meanwhile", 'Run this again.'],
  'newer-format': (format) => [
    `the node's files have format ${quoted(format)}, from a newer certlet`,
    'Upgrade certlet on this machine.',
  ],
}

/** The reply of a script that ran to its end; anything else is thrown. */
export function readReply({ stdout, stderr, exitCode }: RunResult, mark: string, errors: ErrorTexts = {}): Reply {
  const reply = new Reply(stdout, mark, stderr.trim() === '' ? '' : ` (${lastLine(stderr)})`)
  if (!reply.has('end')) {
    const { code, message, hint } = badReply(`the script ended early with status ${exitCode}${reply.stderr}`)
    throw new ScriptCutShort(code, message, hint)
  }
  const code = reply.text('error')
  if (code === undefined) return reply
  const describe = new Map(Object.entries({ ...FAILURES, ...errors })).get(code)
  if (!describe) throw badReply(`unknown error ${quoted(code)}`)
  throw new ScriptError(code, ...describe(shorten(reply.text('detail') ?? '', 400), reply.stderr))
}
