// vitest's global setup. Most of a short command's time is V8 compiling its code, so the tests' bundle is compiled once.
import { writeFileSync } from 'node:fs'
import { setFlagsFromString } from 'node:v8'
import { bundle } from '../../../scripts/binary/bundle.js'
import { BUNDLE, CODE_CACHE, compile } from './load.cjs'

export default async function build() {
  await bundle(BUNDLE, 'test/support/commands/entry.js')
  setFlagsFromString('--no-lazy')
  const script = compile()
  // V8 accepts a cache only under the flags that it was written with.
  setFlagsFromString('--lazy')
  writeFileSync(CODE_CACHE, script.createCachedData())
}
