import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { parseBastion, parseLine, parseUser } from '../../../../core/folder/config/values.js'
import { quoted } from '../../../../lib/text.js'
import { parseSanList } from '../../../../lib/x509/names.js'
import { parseHost, parsePort, parseSwitch } from '../fields.js'
import { atPlace, type Fields, type ReadOptions, refusal, type SourceLocation, where } from '../model.js'
import { destinationOptionIn, jumpIn, MENTIONS_JUMP } from './jump.js'
import { textOf, Unresolved } from './templates.js'
import { type Scope, VARIABLE_NAMES, type Variable } from './variables.js'

/** The fields for which a flag of the same name can stand in. */
const FLAGS: readonly (keyof Fields)[] = ['user', 'port', 'identity', 'sudo', 'bastion']

/** Dialled directly, the address of a host behind a jump host may be another machine's. A flag can give the route. */
export function refuseDirectDial(place: SourceLocation, cause: string, { via = 'ssh', bastion }: Fields): void {
  if (via !== 'ssh' || bastion !== undefined) return
  const hint = 'Name one jump host with --bastion, or put the route in ~/.ssh/config and give --via openssh.'
  throw refusal(place, cause, hint)
}

/** How to log in to a host, according to its variables. A variable is validated only when it is read. */
export class Login {
  constructor(
    private readonly host: string,
    private readonly variables: Scope,
    private readonly options: ReadOptions & { defaults: Fields },
    private readonly notices: Set<string>,
  ) {}

  /** Without a collection's prefix, as in ansible.builtin.local. */
  get connection(): string | undefined {
    return this.#read('via', VARIABLE_NAMES.connection, parseLine)?.split('.').at(-1)
  }

  get address(): Pick<Fields, 'target' | 'user' | 'port'> {
    this.#refuseOtherDestination()
    return {
      target: this.#read('target', VARIABLE_NAMES.target, parseHost),
      user: this.#read('user', VARIABLE_NAMES.user, parseUser),
      port: this.#read('port', VARIABLE_NAMES.port, parsePort),
    }
  }

  get identity(): string | undefined {
    const path = this.#read('identity', VARIABLE_NAMES.identity, parseLine)
    if (path === undefined || path.startsWith('~')) return path
    // Ansible reads a relative path from where it is run, which is often the inventory's folder.
    const beside = resolve(this.options.dir ?? '.', path)
    return existsSync(beside) && !existsSync(path) ? beside : resolve(path)
  }

  get sudo(): boolean | undefined {
    return this.#read('sudo', VARIABLE_NAMES.sudo, parseSwitch)
  }

  get extraSans(): string[] | undefined {
    const read = (name: string) => this.#read('extraSans', [name], (text) => parseSanList([text], name)) ?? []
    const names = new Set(VARIABLE_NAMES.extraSans.flatMap(read))
    return names.size > 0 ? [...names] : undefined
  }

  /** Null if the host's ssh arguments override the inventory's bastion with none. */
  get bastion(): string | null | undefined {
    const mentionsJump = (text: unknown) => typeof text === 'string' && MENTIONS_JUMP.test(text)
    const variable = this.#sshArguments.find((each) => mentionsJump(each.value) || mentionsJump(this.#resolve(each)))
    const text = variable && this.#text('bastion', variable)
    if (!variable || text === undefined) return undefined
    const jump = jumpIn(text)
    if (jump) return atPlace(variable.place, () => parseBastion(jump, 'the jump host'))
    if (jump === undefined) {
      const cause = `the proxy in ${variable.name} is more than one plain jump host`
      refuseDirectDial(variable.place, cause, this.options.defaults)
    }
    return null
  }

  get #sshArguments(): Variable[] {
    const variables = VARIABLE_NAMES.sshArguments.flatMap((name) => this.variables.get(name) ?? [])
    return variables.filter(({ value }) => typeof value === 'string')
  }

  #refuseOtherDestination(): void {
    const { defaults } = this.options
    for (const variable of this.#sshArguments) {
      const option = destinationOptionIn(String(variable.value))
      const isPort = /^-o?p/i.test(option ?? '')
      if (option === undefined || defaults.via === 'openssh' || (isPort ? defaults.port : defaults.bastion)) continue
      const hint = isPort
        ? 'Set ansible_port, or give --port.'
        : 'Put those settings in ~/.ssh/config and give --via openssh, or name a jump host with --bastion.'
      throw refusal(variable.place, `${option} in ${variable.name} changes where ssh goes, and is not read`, hint)
    }
  }

  #read<T>(field: keyof Fields, names: readonly string[], check: (text: string, what: string) => T): T | undefined {
    for (const name of names) {
      const variable = this.variables.get(name)
      const text = variable && this.#text(field, variable)
      if (variable && text !== undefined) return atPlace(variable.place, () => check(text, name))
    }
    return undefined
  }

  #resolve(variable: Variable): string | Unresolved | undefined {
    return textOf(variable, this.host, this.variables, this.options.dir)
  }

  #text(field: keyof Fields, variable: Variable): string | undefined {
    const text = this.#resolve(variable)
    if (typeof text === 'string' && text.includes('\uFFFD'))
      throw refusal(variable.place, `${variable.name} of ${quoted(this.host)} is not UTF-8`, 'Save the file as UTF-8.')
    if (!(text instanceof Unresolved)) return text
    const flag = FLAGS.includes(field) && `--${field}`
    if (!flag || this.options.defaults[field] === undefined) {
      const hint = flag ? `${text.remedy}, or give ${flag} in its place.` : `${text.remedy}.`
      throw refusal(variable.place, `${variable.name} of ${quoted(this.host)} ${text.cause}`, hint)
    }
    this.notices.add(`${where(variable.place)}: ${variable.name} ${text.cause}, so ${flag} stands in for it`)
    return undefined
  }
}
