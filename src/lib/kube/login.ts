import { isatty } from 'node:tty'
import { MINUTE } from '../duration.js'
import { CertletError, codeOf } from '../errors.js'
import { withTimeout } from '../net/dial.js'
import { HttpClient } from '../net/http.js'
import { parseJson } from '../parse-json.js'
import { WITHOUT_SECRETS } from '../secret-variables.js'
import { printable, quoted, shorten } from '../text.js'
import { at, textAt } from './json.js'
import type { ExecPlugin, Kubeconfig } from './kubeconfig.js'
import { badKubeconfig, readConfigFile } from './kubeconfig-file.js'

interface Credential {
  token?: string | undefined
  cert?: string | undefined
  key?: string | undefined
  /** Milliseconds since the epoch. */
  expires: number
}

/** A person may have to log in with a browser first. */
const INTERACTIVE_TIMEOUT_MS = 5 * MINUTE

/** The connections and headers for one credential. */
interface Session {
  http: Pick<HttpClient, 'request'>
  headers: Record<string, string | string[]>
  expires: number
}

/** Keeps a kubeconfig's credentials fresh. Requests that run together share one run of its plugin. */
export class Login {
  #current: Promise<Session> | undefined
  readonly #clients = new Map<string | undefined, HttpClient>()

  constructor(
    private readonly config: Kubeconfig,
    private readonly timeoutMs: number,
  ) {}

  async session(): Promise<Session> {
    const held = this.#current
    const session = await held
    if (session && session.expires > Date.now()) return session
    if (this.#current && this.#current !== held) return this.#current
    this.#current = this.#logIn().catch((error: unknown) => {
      this.#current = undefined
      throw error
    })
    return this.#current
  }

  close(): void {
    for (const client of this.#clients.values()) client.close()
  }

  async #logIn(): Promise<Session> {
    const { basic, impersonation } = this.config
    const credential = await this.#credential()
    const token = credential.token?.trim()
    if (token && /[^ -~]/.test(token)) throw this.#invalid('the token has a line break or another invalid character')
    const authorization = token ? `Bearer ${token}` : basic && `Basic ${Buffer.from(basic).toString('base64')}`
    const headers = { 'user-agent': 'certlet', ...impersonation, ...(authorization ? { authorization } : {}) }
    return { http: this.#clientFor(credential), headers, expires: credential.expires }
  }

  async #credential(): Promise<Credential> {
    const { plugin, token, tokenFile, context } = this.config
    if (plugin) return runPlugin(plugin, this.timeoutMs)
    if (tokenFile === undefined) return { token, expires: Number.POSITIVE_INFINITY }
    const what = `the tokenFile of context ${quoted(context)}`
    const read = await readConfigFile(tokenFile, what).catch((error: unknown) => token ?? Promise.reject(error))
    // A projected ServiceAccount token is replaced on disk while it is in use.
    return { token: read, expires: Date.now() + MINUTE }
  }

  /** A connection stays bound to the certificate that opened it. */
  #clientFor({ cert, key }: Credential): HttpClient {
    const { server, route, tls, tunnel } = this.config
    try {
      const options = { route, tunnel, timeoutMs: this.timeoutMs, tls: cert ? { ...tls, cert, key } : tls }
      const client = this.#clients.get(cert) ?? new HttpClient(server, options)
      this.#clients.set(cert, client)
      return client
    } catch (error) {
      throw this.#invalid(`the client certificate and key are damaged, encrypted or not a pair (${codeOf(error)})`)
    }
  }

  #invalid(cause: string): Error {
    return badKubeconfig(`context ${quoted(this.config.context)}`, cause)
  }
}

/** Runs a credential plugin. Its arguments and output may be secret, so no error repeats them. */
async function runPlugin(plugin: ExecPlugin, timeoutMs: number): Promise<Credential> {
  const { apiVersion, command, cluster, interactiveMode } = plugin
  const failure = (cause: string, hint = 'Check that "kubectl get nodes" works; you may have to log in again.') =>
    new CertletError('credential-plugin', `the credential plugin ${quoted(command)} ${cause}`, hint)
  const interactive = interactiveMode !== 'Never' && isatty(0)
  if (interactiveMode === 'Always' && !interactive)
    throw failure('needs a terminal', 'Run certlet in a terminal, or use a kubeconfig with a token.')

  const { execa } = await import('execa')
  const child = execa(command, plugin.args ?? [], {
    env: {
      ...WITHOUT_SECRETS,
      ...Object.fromEntries((plugin.env ?? []).map(({ name, value }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: 'ExecCredential', spec: { interactive, cluster } }),
    },
    stdin: interactive ? 'inherit' : 'ignore',
    stderr: 'inherit',
    maxBuffer: 1024 * 1024,
    reject: false,
  })
  const limitMs = interactive ? Math.max(timeoutMs, INTERACTIVE_TIMEOUT_MS) : timeoutMs
  // execa's own timeout would go on waiting for any grandchild that holds the pipe.
  const result = await withTimeout(child, limitMs, () => {
    child.kill('SIGKILL')
    child.stdout.destroy()
    return failure(`gave no answer within ${limitMs / 1000}s`)
  })
  if (result.code === 'ENOENT') {
    const advice = plugin.installHint?.trim().replace(/\s+/g, ' ')
    throw failure('is not installed', advice ? printable(shorten(advice, 500)) : 'Install it, or put it on PATH.')
  }
  if (result.isMaxBuffer) throw failure('printed more than 1 MiB')
  if (result.failed) throw failure(`failed (${result.code ?? result.signal ?? `exit status ${result.exitCode}`})`)

  const answer = parseJson(result.stdout)
  if (at(answer, 'kind') !== 'ExecCredential' || at(answer, 'apiVersion') !== apiVersion)
    throw failure(`printed no ExecCredential of ${apiVersion}`)
  const [token, cert, key, expiry] = ['token', 'clientCertificateData', 'clientKeyData', 'expirationTimestamp'].map(
    (field) => textAt(answer, 'status', field),
  )
  if (!cert !== !key || !(token || cert)) throw failure('gave neither a token nor a certificate with its key')
  return { token, cert, key, expires: Date.parse(expiry ?? '') || Number.POSITIVE_INFINITY }
}
