// A script as a shell's arguments, for a channel that has no standard input and may drop all but standard output.
import { randomUUID } from 'node:crypto'
import { CertletError } from '../../errors.js'
import { connectionLost } from '../failures.js'
import type { RunResult } from '../transport.js'
import { SHELL } from './exec.js'
import { WIDEN_PATH } from './guest.js'

// Linux takes 128 KiB in one argument. All of them travel in a URL, of which an API server takes 1 MiB.
export const MAX_ARGUMENT_BYTES = 96 * 1024
const MAX_SCRIPT_BYTES = 256 * 1024

export interface PackedScript {
  /** For the shell. None holds a double quote or a backslash, since virt-probe puts them into JSON as they are. */
  args: string[]
  unpack(stdout: string): RunResult
}

export function packScript(script: string): PackedScript {
  const bytes = Buffer.from(script)
  if (bytes.length > MAX_SCRIPT_BYTES) {
    throw new CertletError(
      'script-too-large',
      `a command for the node passes ${MAX_SCRIPT_BYTES / 1024} KiB, the most that goes through KubeVirt`,
      'Make the CA bundle or the file concerned smaller, or reach this node another way.',
    )
  }
  const encoded = bytes.toString('base64')
  const pieces = Array.from({ length: Math.ceil(encoded.length / MAX_ARGUMENT_BYTES) }, (_, n) =>
    encoded.slice(n * MAX_ARGUMENT_BYTES, (n + 1) * MAX_ARGUMENT_BYTES),
  )
  const mark = randomUUID()
  // With no globbing and an empty IFS, an expansion needs no quotes.
  const runner = [
    `${WIDEN_PATH}; set -f; IFS=; exec 3>&1`,
    `errors=$({ printf %s $@ | base64 -d | ${SHELL} -s >&3 3>&-; } 2>&1)`,
    `printf %s ${mark} $? ${mark} $errors ${mark}`,
  ].join('; ')
  return {
    args: ['-c', runner, 'certlet', ...pieces],
    unpack(output) {
      const [stdout = '', status = '', stderr = '', end] = output.split(mark)
      // virt-probe reports a killed process as a success, so only the closing mark shows that the shell ended.
      if (end === undefined || !/^\d+$/.test(status)) throw connectionLost()
      return { exitCode: Number(status), stdout, stderr }
    },
  }
}
