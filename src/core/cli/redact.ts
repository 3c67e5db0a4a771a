import { asCertletError, CertletError } from '../../lib/errors.js'
import { printable, shorten } from '../../lib/text.js'

/** In a URL, or else before a host. */
const LOGINS = [/:\/\/([^:]*:.*)@/s, /^(?!.*:\/\/)([^:@/]*:.+)@/s]
const TOKEN = /\bcertlet1\.\w+\.(\w+)/
const SECRET_FLAG = /^--?[a-z-]*(?:pass|password|passphrase|token|credentials)=(.+)/is
const SECRET_VARIABLE = /(?:PASSPHRASE|PASSWORD|TOKEN|SECRET_ID|CREDENTIALS)$/
/** Hiding a shorter value would take words out of the message. */
const SHORTEST_VALUE = 6

/** An error may quote an argument or a variable, and a secret may have been given in the wrong one. */
export function redactSecrets(thrown: unknown, argv: readonly string[], env = process.env): unknown {
  const values = [...argv.map((argument) => argument.replace(/^--[\w-]+=/, '')), ...Object.values(env)]
  const named = [
    ...argv.flatMap((argument) => SECRET_FLAG.exec(argument)?.[1] ?? []),
    ...Object.entries(env).flatMap(([name, value = '']) => (SECRET_VARIABLE.test(name) ? value : [])),
  ]
  const spellings = [
    ...named.filter(({ length }) => length >= SHORTEST_VALUE).flatMap((value) => printedForms(value, value)),
    ...values.flatMap((value = '') => secretsIn(value).flatMap((secret) => printedForms(value, secret))),
  ]
  const hide = (text: string): string => spellings.reduce((rest, secret) => rest.replaceAll(secret, '***'), text)
  const { code, message, hint, exitCode } = asCertletError(thrown)
  if (hide(message) === message && hide(hint) === hint) return thrown
  return Object.assign(new CertletError(code, hide(message), hide(hint), { cause: thrown }), { exitCode })
}

const secretsIn = (value: string): string[] => [...LOGINS, TOKEN].flatMap((pattern) => pattern.exec(value)?.[1] ?? [])

/** A long value is quoted without its end, which may cut the secret in two. */
function printedForms(value: string, secret: string): string[] {
  const cut = shorten(value, 100).slice(value.indexOf(secret))
  const forms = cut.length > 1 && secret.startsWith(cut.slice(0, -1)) ? [secret, cut] : [secret]
  return forms.flatMap((text) => [text, text.toLowerCase()]).flatMap((text) => [text, printable(text)])
}
