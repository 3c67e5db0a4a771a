import { readdirSync, readFileSync } from 'node:fs'
import { execa } from 'execa'
import type { Host } from './hosts.js'

/**
 * What gives away a secret that holds `word`: letters and digits, which no quoting or percent-encoding changes.
 * In base64 they have three spellings, by where in the text they begin.
 */
export function tracesOf(word: string): string[] {
  const base64 = (skip: number) => btoa(word.slice(skip)).slice(0, -4)
  return [word, base64(0), base64(1), base64(2)]
}

/** Adds the arguments of every process in the lab to `seen`, again and again until `work` ends. */
export function sampleArguments<T>(seen: Set<string>, work: Promise<T>): Promise<T> {
  const timer = setInterval(() => {
    for (const pid of readdirSync('/proc').filter(Number)) {
      try {
        seen.add(readFileSync(`/proc/${pid}/cmdline`, 'latin1').replaceAll('\0', ' '))
      } catch {
        // It has just ended.
      }
    }
  }, 25)
  return work.finally(() => clearInterval(timer))
}

/** "MODE OWNER PATH" of each file below the folders that holds one of the traces. */
export async function filesHolding(traces: string[], folders: string[], host?: Host): Promise<string[]> {
  // The traces go through a pipe, or they would be in the arguments of grep.
  const script = `exec 3<&0; find "$@" -xdev -type f -print0 | xargs -0 -x -s 1000000 grep -lsFf /dev/fd/3 |
    xargs -r stat -c '%a %U %n'`
  const [command, ...args] = [...(host ? ['on', host.name] : []), 'sh', '-c', `cat | { ${script}; }`, 'sh', ...folders]
  return (await execa(command, args, { input: traces.join('\n'), lines: true })).stdout
}
