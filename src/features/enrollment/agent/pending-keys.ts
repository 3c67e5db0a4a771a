import type { KeyObject } from 'node:crypto'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { removeIfPresent } from '../../../core/folder/storage/durable.js'
import { readStateFile, writeStateFile } from '../../../core/folder/storage/state-file.js'
import { keyToPem, parsePrivateKey } from '../../../lib/x509/keys.js'

const VERSION = 1
const schema = z.object({ name: z.string(), serving: z.string(), client: z.optional(z.string()) })

interface EnrollmentKeys {
  serving: KeyObject
  client: KeyObject | undefined
}

/** The keys of an enrollment that got no response. The credential may be spent on them, and work for no others. */
export class PendingKeys {
  /** The keys that an earlier run left. */
  readonly earlier: EnrollmentKeys | undefined
  private readonly path: string

  constructor(
    stateDir: string,
    private readonly name: string,
  ) {
    this.path = join(stateDir, 'enrolling.json')
    const found = readStateFile(this.path, VERSION, schema, 'Delete it, and enroll with a new credential.')
    if (found?.name !== name) return
    const client = found.client === undefined ? undefined : parsePrivateKey(found.client)
    this.earlier = { serving: parsePrivateKey(found.serving), client }
  }

  save({ serving, client = this.earlier?.client }: EnrollmentKeys): void {
    const fields = { name: this.name, serving: keyToPem(serving), client: client && keyToPem(client) }
    writeStateFile(this.path, VERSION, fields, 0o600)
  }

  forget(): void {
    removeIfPresent(this.path)
  }
}
