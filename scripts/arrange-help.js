/** The last groups of flags, in order. A command's ungrouped flags come first, then its own groups. */
const SHARED_GROUPS = ['ROLLOUT', 'KUBERNETES', 'CONNECTION', 'ADVANCED', 'GLOBAL']

/** Orders a command's flags for its help, and keeps all but the required ones out of the usage line. */
export function arrangeHelp(command) {
  const rank = ({ helpGroup = '' }) => SHARED_GROUPS.indexOf(helpGroup)
  // oclif aligns a group only if it begins with the flags that have a short form.
  const flags = Object.values(command.flags).sort((a, b) => rank(a) - rank(b) || Number(!a.char) - Number(!b.char))
  const args = Object.values(command.args).map(({ name, required }) => {
    const word = `${name.toUpperCase()}${command.strict === false ? '...' : ''}`
    return required ? word : `[${word}]`
  })
  const required = flags.flatMap((flag) =>
    flag.required && flag.type === 'option' ? `--${flag.name} ${flag.helpValue}` : [],
  )
  const usage = ['<%= command.id %>', ...args, ...required, '[FLAGS]'].join(' ')
  return { ...command, usage, flags: Object.fromEntries(flags.map((flag) => [flag.name, flag])) }
}
