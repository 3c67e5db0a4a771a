import { isatty } from 'node:tty'
import * as z from 'zod/mini'
import { MINUTE } from '../duration.js'
import { CertletError } from '../errors.js'
import { withTimeout } from '../net/dial.js'
import { parseJson } from '../parse-json.js'
import { WITHOUT_SECRETS } from '../secret-variables.js'
import { printable, quoted, shorten } from '../text.js'
import { at, textAt } from './json.js'

export const execSchema = z.object({
  apiVersion: z.enum(['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1']),
  command: z.string().check(z.regex(/^[^\0]+$/)),
  args: z.nullish(z.array(z.string().check(z.regex(/^[^\0]*$/)))),
  env: z.nullish(z.array(z.object({ name: z.string(), value: z.string().check(z.regex(/^[^\0]*$/)) }))),
  installHint: z.nullish(z.string()),
  provideClusterInfo: z.nullish(z.boolean()),
  interactiveMode: z.nullish(z.enum(['Never', 'IfAvailable', 'Always'])),
})

export type ExecPlugin = z.infer<typeof execSchema> & { cluster: object | undefined }

export interface Credential {
  token?: string | undefined
  cert?: string | undefined
  key?: string | undefined
  /** Milliseconds since the epoch. */
  expires: number
}

/** A person may have to log in with a browser first. */
const INTERACTIVE_TIMEOUT_MS = 5 * MINUTE

/** Runs a credential plugin. Its arguments and output may be secret, so no error repeats them. */
export async function runPlugin(plugin: ExecPlugin, timeoutMs: number): Promise<Credential> {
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
