// Prints docs/commands.md, from the commands' help in oclif.manifest.json. `npm run docs` saves it.
import { readFileSync } from 'node:fs'

const INTRODUCTION = `<!-- Made by "npm run docs" from the help in commands/. Edit that, not this file. -->

# Commands

\`certlet COMMAND --help\` adds a description and examples. \`certlet autocomplete\` sets up completion for bash, zsh and
PowerShell. [Configuration](configuration.md) has the exit statuses, outcomes and JSON.`

/** A command that takes every flag of a set lists the set's name in their place. */
const FLAG_SETS = {
  global: ['dir', 'json'],
  cluster: ['kubeconfig', 'context'],
  connection: ['timeout', 'accept-new-host-key', 'ssh-proxy', 'image', 'infra-kubeconfig', 'infra-context'],
  login: ['user', 'port', 'identity', 'sudo', 'bastion', 'bastion-user', 'bastion-port'],
  rollout: ['max-unavailable', 'max-failures', 'settle', 'ready-timeout'],
  server: ['san', 'tls-cert', 'tls-key', 'metrics-token-file', 'rate-limit'],
}

const code = (text) => `\`${text}\``
const spaced = (id) => id.replaceAll(':', ' ')
const escaped = (text) => text.replace(/[*<]/g, '\\$&')

function flagLine({ name, char, aliases = [], allowNo, type, options, helpValue, summary, env, default: preset }) {
  const value = type === 'option' ? ` ${options?.join('|') ?? helpValue}` : ''
  const long = `--${allowNo ? '[no-]' : ''}${name}${value}`
  const spellings = [char && `-${char}`, long, ...aliases.map((alias) => `--${alias}`), env && `$${env}`]
  const ending = preset ? ` Default: ${code(preset)}.` : ''
  return `- ${spellings.filter(Boolean).map(code).join(', ')}: ${escaped(summary)}${ending}`
}

/** Each flag's most common line, by name, if more than two commands have it. */
function sharedLines(commands) {
  const uses = new Map()
  for (const flag of commands.flatMap(({ flags }) => Object.values(flags))) {
    const line = flagLine(flag)
    uses.set(line, { name: flag.name, line, count: (uses.get(line)?.count ?? 0) + 1 })
  }
  const repeated = [...uses.values()].filter(({ count }) => count > 2).sort((a, b) => a.count - b.count)
  return new Map(repeated.map(({ name, line }) => [name, line]))
}

const outside = (sets, names) => names.filter((name) => !sets.some((set) => FLAG_SETS[set].includes(name)))

function sharedSection(shared) {
  const sets = Object.keys(FLAG_SETS)
  const groups = { ...FLAG_SETS, other: outside(sets, [...shared.keys()]).sort() }
  return [
    '## Shared flags',
    'Every command takes the global flags. "Also" under a command names its other shared flags, or a whole set of them.',
    ...Object.entries(groups).flatMap(([title, names]) => [
      `### The ${title} flags`,
      names.map((name) => shared.get(name)).join('\n'),
    ]),
  ]
}

function alsoLine(names) {
  const sets = Object.keys(FLAG_SETS).filter((set) => FLAG_SETS[set].every((name) => names.includes(name)))
  const singles = outside(sets, names).map((name) => code(`--${name}`))
  const items = [...sets.filter((set) => set !== 'global'), ...singles]
  return items.length > 0 ? `Also: ${items.join(', ')}.` : ''
}

/** A flag that is not shared stands under the first command that has it, and later ones refer to that. */
const firstWith = (flag, commands) =>
  commands.find(({ flags }) => flags[flag.name] && flagLine(flags[flag.name]) === flagLine(flag)).id

function referrals(flags, commands) {
  return [...new Set(flags.map((flag) => firstWith(flag, commands)))].map((id) => {
    const names = flags.filter((flag) => firstWith(flag, commands) === id).map(({ name }) => code(`--${name}`))
    return `As for [${spaced(id)}](#${id.replaceAll(':', '-')}): ${names.join(', ')}.`
  })
}

function argumentLine({ name, required, description }, strict) {
  const word = `${name.toUpperCase()}${strict === false ? '...' : ''}`
  return `- ${code(required ? word : `[${word}]`)}: ${escaped(description)}`
}

/** The paragraphs of a description that `termList` made. */
function termLists(description = '') {
  const [, ...lists] = description.replaceAll('<%= "\\n" %>', '\n').split('\n\n')
  return lists.map((list) => list.replace(/^- (\S+):/gm, '- `$1`:').replace('\n', '\n\n'))
}

function commandSection({ id, aliases, summary, description, args, strict, flags }, shared, commands) {
  const isShared = (flag) => shared.get(flag.name) === flagLine(flag)
  const all = Object.values(flags)
  const unshared = all.filter((flag) => !isShared(flag))
  const own = unshared.filter((flag) => firstWith(flag, commands) === id)
  const repeated = unshared.filter((flag) => !own.includes(flag))
  return [
    `## ${spaced(id)}`,
    [escaped(summary), ...aliases.map((alias) => `Alias: ${code(spaced(alias))}.`)].join(' '),
    [...Object.values(args).map((argument) => argumentLine(argument, strict)), ...own.map(flagLine)].join('\n'),
    [alsoLine(all.filter(isShared).map(({ name }) => name)), ...referrals(repeated, commands)].join(' ').trim(),
    ...termLists(description),
  ]
}

const manifest = JSON.parse(readFileSync(new URL('../oclif.manifest.json', import.meta.url), 'utf8'))
const commands = Object.values(manifest.commands).sort((a, b) => (a.id < b.id ? -1 : 1))
const shared = sharedLines(commands)
const sections = commands.flatMap((command) => commandSection(command, shared, commands))
console.log([INTRODUCTION, ...sharedSection(shared), ...sections].filter(Boolean).join('\n\n'))
