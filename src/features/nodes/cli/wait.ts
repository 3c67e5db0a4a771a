import { Flags } from '@oclif/core'
import { parseDurationFlag } from '../../../core/cli/flags.js'
import { withContext } from '../../../core/cli/with-context.js'
import { DAY } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import type { AnswerCache } from '../../../lib/transport/answer-cache.js'
import { type WaitOptions, waitForNode } from '../wait.js'

const SENTINEL = '/run/cluster-api/bootstrap-success.complete'
const WAIT_TIMEOUT = '20m'
const MAX_PATH_BYTES = 1024

/** Their defaults are applied later, so that `node bootstrap` can tell whether one was given without --wait. */
export const waitFlags = {
  sentinel: Flags.string({
    summary: `The file on the node to wait for. Default: ${SENTINEL}.`,
    helpValue: 'PATH',
    helpGroup: 'WAIT',
  }),
  'wait-timeout': Flags.string({
    summary: `How long to wait; 0 checks once. Default: ${WAIT_TIMEOUT}.`,
    helpValue: 'TIME',
    helpGroup: 'WAIT',
  }),
}

type WaitFlags = Parameters<typeof withContext>[0] & {
  sentinel?: string | undefined
  'wait-timeout'?: string | undefined
}

/** Uses its own read-only Context: Ctrl-C ends it at once, and a bootstrap after it reads the folder and cluster again. */
export async function waitWithFlags(
  flags: WaitFlags,
  node: Omit<WaitOptions, 'sentinel' | 'waitMs'>,
  answers?: AnswerCache,
) {
  const sentinel = parseSentinel(flags.sentinel ?? SENTINEL)
  const waitMs = parseDurationFlag('wait-timeout', flags['wait-timeout'] ?? WAIT_TIMEOUT, { min: 0, max: DAY })
  const options = { ...node, sentinel, waitMs }
  const how = { askCluster: false, answers }
  const waited = await withContext({ ...flags, 'dry-run': true }, (context) => waitForNode(context, options), how)
  return { ...waited, sentinel }
}

function parseSentinel(path: string): string {
  if (path.startsWith('/') && printable(path) === path && Buffer.byteLength(path) <= MAX_PATH_BYTES) return path
  throw new InputError(
    'bad-flag',
    `--sentinel ${quoted(path)} is not allowed`,
    `Give an absolute path on the node, of at most ${MAX_PATH_BYTES} bytes and with no control characters.`,
  )
}
