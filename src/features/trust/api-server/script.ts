import type { NodeScript } from '../../../core/node/script.js'
import inspect from './inspect.sh?raw'

/** A function of inspect.sh. Kept apart from inspect.ts, which loads a YAML parser that `certs rotate` does not need. */
export const inspectScript = (entry: string): NodeScript => ({
  entry,
  uses: ['transaction', 'ca-facts'],
  sources: [inspect],
})
