// vitest's global setup. Most of a short command's time is V8 compiling its code, so the tests' bundle is compiled once.
import { writeFileSync } from 'node:fs'
import { makeCodeCache } from '../../../scripts/code-cache.js'
import { bundle } from './bundle.js'
import { BUNDLE, CODE_CACHE } from './load.cjs'

export default async function build() {
  await bundle(BUNDLE)
  writeFileSync(CODE_CACHE, makeCodeCache(BUNDLE))
}
