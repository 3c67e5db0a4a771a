import { readFileSync } from 'node:fs'
import { setFlagsFromString } from 'node:v8'
import { compile } from '../bin/loader.js'

/** V8's code for every function in the file, and not only for its top level. */
export function makeCodeCache(file) {
  setFlagsFromString('--no-lazy')
  const script = compile(file, readFileSync(file, 'utf8'))
  // V8 accepts a cache only under the flags that it was written with.
  setFlagsFromString('--lazy')
  return script.createCachedData()
}
