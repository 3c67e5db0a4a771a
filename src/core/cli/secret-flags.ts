// The flags that name a file with a secret in it. Every command passes through here, to keep those files out of git.
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import type { Command } from '@oclif/core'
import { messageOf } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import { holdsEncryptedKey } from '../folder/ca-store.js'
import { CONFIG } from '../folder/config/config-file.js'
import { ClusterFolder } from '../folder/folder.js'
import { caKeyFiles, hideFromGit, refuseTracked, secretFilesOf } from '../folder/git-guard.js'
import { addIgnoreRules, textOf } from '../folder/scaffold.js'

type Flags = Record<string, unknown>

const SECRETS = {
  'ca-key-file': 'the CA key',
  'new-key-file': 'the new CA key',
  'credentials-file': "the proxy's password",
  'token-file': 'the token',
  'metrics-token-file': 'the token',
  'tls-key': "the service's key",
}
/** Not refused when git tracks them, because a public key or a kubeconfig with a plugin holds no secret. */
const LOGINS = ['identity', 'kubeconfig', 'infra-kubeconfig']
const VARIABLES = ['KUBECONFIG', 'VAULT_CLIENT_KEY']

const existing = (value: unknown): string[] => (typeof value === 'string' && existsSync(value) ? [value] : [])

/** The commands that write, besides those that have --dry-run. */
const WRITING = /^(pki:(init|import)|token:create|serve:)/

/**
 * Refuses a secret that git tracks, unless it is a key under a passphrase. Returns what hides the others from git,
 * for when the command has done its work: one that only reads, or that refuses, must write nothing.
 */
export function guardSecretFlags(command: Pick<Command.Class, 'id' | 'flags'>, given: Flags): () => void {
  // Its output is the token, and the shell may have sent that to a file.
  const flags = command.id === 'token:create' ? { ...given, 'token-file': '/dev/stdout' } : given
  const files = Object.entries(SECRETS).flatMap(([flag, what]) => existing(flags[flag]).map((path) => ({ path, what })))
  refuseTracked(files, ({ path }) => holdsEncryptedKey(path))
  const writes = WRITING.test(command.id) || ('dry-run' in (command.flags ?? {}) && !flags['dry-run'])
  const hide = (): void => {
    try {
      if (writes) hideSecrets(flags)
    } catch (error) {
      process.stderr.write(`! git may not ignore a secret: ${printable(messageOf(error))}\n`)
    }
  }
  // A service does not finish, so its secrets are hidden now.
  if (command.id.startsWith('serve:')) hide()
  return hide
}

function hideSecrets(flags: Flags): void {
  const dir = String(flags.dir)
  const inVariables = VARIABLES.flatMap((name) => process.env[name]?.split(delimiter) ?? [])
  const paths = [...[...Object.keys(SECRETS), ...LOGINS].map((flag) => flags[flag]), ...inVariables].flatMap(existing)
  // Without a cluster folder, `dir` is only where the command was started.
  if (!existsSync(join(dir, CONFIG))) {
    hideFromGit(undefined, paths)
    return
  }
  if (caKeyFiles(dir).length > 0) addIgnoreRules(dir)
  // Parsing takes long for a large fleet, and most folders name no such file.
  const named = /\b(identity|file)\W*:/.test(textOf(join(dir, CONFIG)))
  hideFromGit(dir, [...(named ? secretFilesOf(ClusterFolder.open(dir)) : caKeyFiles(dir)), ...paths])
}
