// Turns what kept.sh reports into the record and the list of kept keys.
import type { Reply } from '../../../core/node/reply.js'
import type { Parameters } from '../../../core/node/script.js'
import { CertletError, tryOr } from '../../../lib/errors.js'
import type { NodePki } from '../model.js'
import { keptFolderOf, keptNameOf, MAX_RECORD_BYTES, parseCaRecord, recordPathOf } from './record.js'

type Kept = Pick<NodePki, 'pkiFolder' | 'caRecord' | 'keptKeys' | 'faults'>

export const keptParameters = (pkiFolder: string): Parameters => ({
  kept_folder: keptFolderOf({ pkiFolder }),
  max_record_bytes: MAX_RECORD_BYTES + 1,
})

export function readKeptFiles(reply: Reply, pkiFolder: string): Kept {
  const names = reply.all('kept-key').map((file) => file.trim().replace(/\.key$/, ''))
  const keptKeys = names.filter((name) => holdsNamedKey(reply, name))
  const [text] = reply.all('ca-record')
  const found = text === undefined ? undefined : parseCaRecord(text, recordPathOf({ pkiFolder }))
  if (found instanceof CertletError) return { pkiFolder, keptKeys, caRecord: undefined, faults: [found] }
  return { pkiFolder, keptKeys, caRecord: found, faults: [] }
}

function holdsNamedKey(reply: Reply, name: string): boolean {
  const publicKey = reply.publicKey(`kept ${name}.key`)
  return tryOr(false, () => publicKey != null && keptNameOf({ publicKey }) === name)
}
