import { readTemplate } from '../../lib/templates.js'
import { shellQuote } from '../../lib/text.js'
import type { Secret } from './secret.js'

const SEAL = ['common', 'lock', 'seal']
const STORE = ['common', 'lock', 'listener', 'store']
const KUBELET = ['kubelet', 'pem', 'kubeconfig', 'kubelet-start']
const FACTS = [...STORE, 'facts', ...KUBELET, 'ca-places', 'inspect']
const API_SERVER = ['common', 'lock', 'ca-places', 'api-server']
const API_SERVER_SWITCH = [...API_SERVER, 'listener', 'store', 'kubelet', 'restart', 'ca-files', 'api-server-switch']
const PROXY_SWITCH = [...STORE, 'restart', 'watch', 'proxy-state', 'proxy-restart', 'proxy-switch']

/** Each script is one shell function, and the fragments in templates/node that it needs. */
export const SCRIPTS = {
  say_outline: [...STORE, 'facts', 'kubelet'],
  inspect: FACTS,
  inspect_history: FACTS,
  prepare: [...FACTS, 'prepare'],
  discard: ['common', 'store', 'discard'],
  switch_pair: [...STORE, 'restart', 'watch', 'switch'],
  watch_units: [...API_SERVER, 'listener', 'store', 'watch'],
  inspect_mode: [...FACTS, 'mode-facts'],
  switch_mode: [...STORE, 'kubelet', 'restart', 'watch', 'mode-facts', 'mode-switch'],
  sync_ca_files: ['common', 'lock', 'ca-places', 'ca-files'],
  leave: [...STORE, 'ca-places', 'ca-files', 'leave'],
  say_ca_copy: [...SEAL, 'ca-copy'],
  say_ca_keys: ['common', 'ca-keys'],
  remove_ca_keys: ['common', 'ca-places', 'ca-keys'],
  offer_sealing_key: SEAL,
  look_for_sentinel: ['common', 'sentinel'],
  say_membership: ['common', 'membership'],
  ask: ['common', 'ask'],
  say_kubernetes_certificates: ['common', 'pem', 'kubernetes-certificates'],
  inspect_api_server: API_SERVER,
  ask_api_server: API_SERVER,
  read_ca_file: API_SERVER,
  inspect_kubelet_trust: API_SERVER,
  switch_api_server: API_SERVER_SWITCH,
  restore_api_server: API_SERVER_SWITCH,
  conclude_api_server: API_SERVER_SWITCH,
  inspect_proxy: [...STORE, 'facts', ...KUBELET, 'proxy-state', 'proxy-facts'],
  compare_proxy: ['common', 'proxy-state'],
  compare_proxy_user: ['common', 'proxy-state'],
  note_proxy_settings: PROXY_SWITCH,
  check_proxy: ['common', 'proxy-state', 'proxy-check'],
  switch_proxy: PROXY_SWITCH,
  resume_proxy: PROXY_SWITCH,
  undo_proxy: PROXY_SWITCH,
  conclude_proxy: PROXY_SWITCH,
} as const

export type ScriptName = keyof typeof SCRIPTS
export type Parameters = Record<string, string | number | boolean | Secret>

const templates = new Map<string, string>()

export function nodeTemplate(file: string): string {
  let text = templates.get(file)
  if (text === undefined) {
    text = readTemplate(`node/${file}`)
    if (file.endsWith('.sh')) text = text.replace(/^[ \t]*#.*\n/gm, '')
    templates.set(file, text)
  }
  return text
}

/** Parameters become quoted assignments, true as 1 and false as nothing. */
export function assignments(parameters: Parameters): string {
  return Object.entries(parameters)
    .map(([key, value]) => `${key}=${shellQuote(value === true ? '1' : value === false ? '' : String(value))}\n`)
    .join('')
}

/**
 * The whole is one compound command, so a shell that gets only part of it runs none of it, and nothing in it can read
 * the rest from standard input. The parameter `sealed` holds further ones, which are opened first.
 */
export function composeScript(name: ScriptName, parameters: Parameters): string {
  const sealed = 'sealed' in parameters
  const fragments = new Set([...(sealed ? SEAL : []), ...SCRIPTS[name]])
  const body = [...fragments].map((fragment) => nodeTemplate(`${fragment}.sh`)).join('')
  return `{\n${assignments(parameters)}${body}${sealed ? 'unseal\n' : ''}${name}\nsection end\nexit 0\n} </dev/null\n`
}
