import { mkdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { acquire } from '../../../core/folder/lock/lock-file.js'
import { writeDurably, writeFailure } from '../../../core/folder/storage/durable.js'
import { readStateFile } from '../../../core/folder/storage/state-file.js'
import { CertletError, codeOf } from '../../../lib/errors.js'

const VERSION = 1
export const DEFAULT_STATE_DIR = '/etc/certlet'

const schema = z.object({
  server: z.url({ protocol: /^https$/ }),
  name: z.string(),
  settings: z.object({
    pkiDir: z.string(),
    apiServerPkiDir: z.string(),
    kubeletPort: z.int(),
    restartCommand: z.string(),
  }),
  trust: z.object({ cas: z.string(), pins: z.array(z.string()), tlsCas: z.string() }),
  /** The fingerprints of the CAs that the service has had this node drop. */
  droppedCas: z.optional(z.array(z.string())),
  /** The proxy that leads to the service, with its password. */
  proxy: z.optional(z.string().check(z.refine((text) => URL.canParse(text)))),
  /** The serial of a certificate that was installed without a restart on purpose. */
  awaitingRestart: z.optional(z.string()),
  /** The renewals in a row that did not help, and the last of them. One that `mended` counts only on a relapse. */
  setback: z.optional(
    z.object({ count: z.int(), at: z.iso.datetime(), why: z.string(), mended: z.optional(z.boolean()) }),
  ),
})
export type AgentState = z.infer<typeof schema>

/** What the agent remembers between runs. It names a command that root runs, and may hold a proxy's password. */
export class StateFile {
  readonly path: string

  constructor(readonly dir: string) {
    this.path = join(dir, 'agent.json')
  }

  read(): AgentState | undefined {
    return readStateFile(this.path, VERSION, schema, 'Delete it, and run certlet agent enroll with a new credential.')
  }

  write(state: AgentState | undefined): void {
    if (!state) {
      rmSync(this.path, { force: true })
      return
    }
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(state)), this.read())) return
    writeDurably(this.path, `${JSON.stringify({ version: VERSION, ...state }, null, 2)}\n`, 0o600)
  }

  /** Keeps other agents out, and shows that the folder can be written before a credential is spent. */
  async lock(patienceMs: number): Promise<() => void> {
    try {
      mkdirSync(this.dir, { recursive: true, mode: 0o700 })
      return await acquire(this.dir, patienceMs)
    } catch (cause) {
      if (codeOf(cause) !== 'folder-locked') throw writeFailure(this.dir, cause)
      throw new CertletError('busy', 'another agent is at work on this node', 'Let it finish.', { cause })
    }
  }
}
