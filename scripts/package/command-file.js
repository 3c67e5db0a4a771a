/** The file that holds a command, from within dist/. */
export const commandFile = (id) => `./command-${id.replaceAll(':', '-')}.cjs`
