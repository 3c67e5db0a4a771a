import { readTemplate } from '../../lib/templates.js'
import { shellQuote } from '../../lib/text.js'
import type { ErrorTexts } from './reply.js'
import type { Secret } from './secret.js'

/** Shell functions that run on a node, and the errors that they raise with `fail CODE DETAIL`. */
export interface Shell {
  /** Files of templates/node, without ".sh". Each brings along those that its "# Uses:" line names. */
  uses?: readonly string[]
  /** A feature's own shell, imported as text from its folder. */
  sources?: readonly string[]
  errors?: ErrorTexts
}

/** It must be safe to run twice: `RemoteNode.run` sends it again if the first reply is lost. */
export interface NodeScript extends Shell {
  /** The shell function to call. */
  entry: string
}

export type Parameters = Record<string, string | number | boolean | Secret>

const API_SERVER = ['lock', 'ca-facts', 'api-server']
const API_SERVER_SWITCH = [...API_SERVER, 'store', 'kubelet', 'restart', 'ca-files', 'api-server-switch']
const PROXY_SWITCH = ['restart', 'watch', 'proxy-state', 'proxy-restart', 'proxy-switch']

/** Scripts that have yet to move into their features. */
const SCRIPTS = {
  look_for_sentinel: ['sentinel'],
  say_kubernetes_certificates: ['pem', 'kubernetes-certificates'],
  inspect_api_server: API_SERVER,
  ask_api_server: API_SERVER,
  read_ca_file: API_SERVER,
  inspect_kubelet_trust: API_SERVER,
  switch_api_server: API_SERVER_SWITCH,
  restore_api_server: API_SERVER_SWITCH,
  conclude_api_server: API_SERVER_SWITCH,
  inspect_proxy: ['facts', 'kubelet-start', 'proxy-state', 'proxy-facts'],
  compare_proxy: ['proxy-state'],
  compare_proxy_user: ['proxy-state'],
  note_proxy_settings: PROXY_SWITCH,
  check_proxy: ['proxy-state', 'proxy-check'],
  switch_proxy: PROXY_SWITCH,
  resume_proxy: PROXY_SWITCH,
  undo_proxy: PROXY_SWITCH,
  conclude_proxy: PROXY_SWITCH,
} as const

export type ScriptName = keyof typeof SCRIPTS
export const scriptNamed = (script: NodeScript | ScriptName): NodeScript =>
  typeof script === 'string' ? { entry: script, uses: SCRIPTS[script] } : script

const withoutComments = (source: string): string => source.replace(/^[ \t]*#.*\n/gm, '')

const templates = new Map<string, { text: string; uses: string[] }>()

function template(file: string): { text: string; uses: string[] } {
  let found = templates.get(file)
  if (!found) {
    const source = readTemplate(`node/${file}`)
    const uses = /^# Uses: (.*)/m.exec(source)?.[1]?.split(' ') ?? []
    found = { text: file.endsWith('.sh') ? withoutComments(source) : source, uses }
    templates.set(file, found)
  }
  return found
}

export const nodeTemplate = (file: string): string => template(file).text

/** Each file once, after those that it uses. */
function joinTemplates(names: readonly string[], included = new Set<string>()): string {
  let joined = ''
  for (const name of names) {
    if (included.has(name)) continue
    included.add(name)
    const { text, uses } = template(`${name}.sh`)
    joined += joinTemplates(uses, included) + text
  }
  return joined
}

/** True becomes 1, and false nothing. */
export const shellText = (value: Parameters[string]): string =>
  value === true ? '1' : value === false ? '' : String(value)

export function assignments(parameters: Parameters): string {
  return Object.entries(parameters)
    .map(([key, value]) => `${key}=${shellQuote(shellText(value))}\n`)
    .join('')
}

/**
 * The whole is one compound command, so a shell that gets only part of it runs none of it, and nothing in it can read
 * the rest from standard input. The parameter `sealed` holds further ones, which are opened first.
 */
export function composeScript(script: NodeScript | ScriptName, parameters: Parameters): string {
  const { entry, uses = [], sources = [] } = scriptNamed(script)
  const sealed = 'sealed' in parameters
  const body = joinTemplates(['common', ...(sealed ? ['seal'] : []), ...uses]) + sources.map(withoutComments).join('')
  return `{\n${assignments(parameters)}${body}${sealed ? 'unseal\n' : ''}${entry}\nsection end\nexit 0\n} </dev/null\n`
}
