// The credential flags of `proxy set`: a login to store, a source to refer to, or none.
import { statSync } from 'node:fs'
import { homedir } from 'node:os'
import { relative, resolve } from 'node:path'
import { parseLine } from '../../../core/folder/config/values.js'
import type { CredentialsSource } from '../../../core/folder/model.js'
import { readPemFile } from '../../../core/folder/pem-file.js'
import { readSource } from '../../../core/proxy/credentials.js'
import { checkLogin, checkUser, withoutBlankLines } from '../../../core/proxy/login.js'
import { isStored } from '../../../core/proxy/store.js'
import { parseSecretName, parseVariableName } from '../../../core/proxy/values.js'
import { SECOND } from '../../../lib/duration.js'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import type { Credentials } from '../../../lib/net/proxy.js'
import type { Prompter } from '../../../lib/transport/prompt-clock.js'

export interface CredentialsRequest {
  username?: string | undefined
  passwordStdin?: boolean | undefined
  credentialsEnv?: string | undefined
  credentialsFile?: string | undefined
  credentialsSecret?: string | undefined
  noCredentials?: boolean | undefined
  keepCredentials?: boolean | undefined
  kubeconfig?: string | undefined
  context?: string | undefined
  prompter?: Prompter | undefined
}

const TIMEOUT = 10 * SECOND
const usage = (cause: string, hint: string): InputError => new InputError('usage', cause, hint)

export function refuseTwoSources(request: CredentialsRequest, typed: Credentials | undefined): void {
  const sources = Object.entries({
    'a URL': typed && (typed.password !== '' || !request.passwordStdin || request.username !== undefined),
    '--username or --password-stdin': request.username !== undefined || request.passwordStdin,
    '--credentials-env': request.credentialsEnv !== undefined,
    '--credentials-file': request.credentialsFile !== undefined,
    '--credentials-secret': request.credentialsSecret !== undefined,
    '--no-credentials': request.noCredentials,
    '--keep-credentials': request.keepCredentials,
  }).flatMap(([source, isGiven]) => (isGiven ? [source] : []))
  if (sources.length > 1) throw usage(`credentials are given twice: by ${sources.join(', and by ')}`, 'Give only one.')
}

export async function askLogin(user: string, { passwordStdin, prompter }: CredentialsRequest): Promise<Credentials> {
  checkUser(user, '--username')
  if (prompter) {
    const password = await prompter.secret(`Proxy password for ${user}`)
    const login = checkLogin({ user, password }, 'the prompt')
    if (password === (await prompter.secret('The same again'))) return login
    throw new InputError('bad-credentials', 'the two passwords differ', 'Run the command again.')
  }
  if (!passwordStdin)
    throw usage('there is no terminal on which to ask for the password', 'Pipe it in, and add --password-stdin.')
  let text: string
  try {
    text = readPemFile('/dev/stdin')
  } catch (error) {
    throw new InputError('bad-credentials', `cannot read standard input: ${messageOf(error)}`, 'Pipe the password in.')
  }
  return checkLogin({ user, password: withoutBlankLines(text) }, 'standard input')
}

/** Also tries the source. A missing variable or Secret is only a notice: it may exist when `proxy apply` runs. */
export async function parseSourceFlags(
  dir: string,
  request: CredentialsRequest,
  notices: string[],
): Promise<CredentialsSource | undefined> {
  const { credentialsEnv, credentialsFile, credentialsSecret, kubeconfig, context } = request
  let source: CredentialsSource
  if (credentialsFile !== undefined) source = fileSource(dir, credentialsFile, notices)
  else if (credentialsEnv !== undefined) source = { env: parseVariableName(credentialsEnv, '--credentials-env') }
  else if (credentialsSecret !== undefined)
    source = { secret: parseSecretName(credentialsSecret, '--credentials-secret') }
  else return undefined
  try {
    const kube = { kubeconfig, context, timeoutMs: TIMEOUT }
    notices.push(...spaceNotices(await readSource(dir, source, { kube, timeoutMs: TIMEOUT })))
  } catch (error) {
    if ('file' in source || codeOf(error) !== 'no-proxy-credentials') throw error
    notices.push(`At present ${messageOf(error)}. certlet proxy apply will need them.`)
  }
  return source
}

/** Spaces at the ends may be intended, or may come from an editor or a paste. */
export function spaceNotices({ password }: Credentials): string[] {
  return password === password.trim() ? [] : ['The password begins or ends with a space, which counts as part of it.']
}

function fileSource(dir: string, typed: string, notices: string[]): CredentialsSource {
  const path = resolve(typed.replace(/^~(?=\/)/, homedir))
  const mode = modeOfFile(path)
  // The path is not quoted, as it may be user:password itself.
  if (mode === undefined || /^\/(dev\/(fd\/|stdin)|proc\/)/.test(path)) {
    const hint = 'Give the path of a regular file that holds user:password. For a pipe, use --password-stdin.'
    throw usage('--credentials-file names no file', hint)
  }
  if (isStored(dir, { file: path }))
    throw usage("--credentials-file names certlet's own file of credentials", 'Name another, or use --username.')
  if (mode & 0o044) notices.push(`Other users can read ${path}. Run chmod 600 on it.`)
  const inFolder = relative(dir, path)
  const inHome = relative(homedir(), path)
  let file = inHome.startsWith('../') ? path : `~/${inHome}`
  if (!inFolder.startsWith('../')) file = inFolder.startsWith('~') ? `./${inFolder}` : inFolder
  return { file: parseLine(file, '--credentials-file') }
}

function modeOfFile(path: string): number | undefined {
  try {
    const found = statSync(path)
    return found.isFile() ? found.mode : undefined
  } catch {
    return undefined
  }
}
