import { asCertletError, CertletError } from '../errors.js'
import { printable, quoted } from '../text.js'

const LOGIN = /:\/\/([^:]*:.*)@/s
/** A long argument is quoted without its end, and so perhaps without its @. */
const CUT_LOGIN = /:\/\/([^:]*:[^@]*)"$/s

/** An error may quote an argument, and a proxy's URL in the wrong place holds a password. */
export function withoutLogins(thrown: unknown, argv: readonly string[]): unknown {
  const spellings = argv.filter((argument) => LOGIN.test(argument)).flatMap(loginsAsShown)
  if (spellings.length === 0) return thrown
  const hide = (text: string): string => spellings.reduce((rest, login) => rest.replaceAll(login, '***'), text)
  const { code, message, hint, exitCode } = asCertletError(thrown)
  // With no cause, as the parser's error carries every argument.
  return Object.assign(new CertletError(code, hide(message), hide(hint)), { exitCode })
}

function loginsAsShown(argument: string): string[] {
  const value = argument.replace(/^--[\w-]+=/, '')
  const shown = [value, value.toLowerCase()].flatMap((text) => [text, printable(text), quoted(text)])
  return shown.flatMap((text) => (LOGIN.exec(text) ?? CUT_LOGIN.exec(text))?.[1] ?? [])
}
