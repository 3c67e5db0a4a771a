#!/usr/bin/env node
import { readFileSync } from 'node:fs'
import { confineDebugging } from './debugging.js'

// Scripts ask for the version often, and loading the framework would be most of the answer's time.
if (process.argv.length === 3 && process.argv[2] === '--version') {
  const { name, version } = JSON.parse(readFileSync(new URL('../package.json', import.meta.url), 'utf8'))
  console.log(`${name}/${version} ${process.platform}-${process.arch} node-${process.version}`)
} else {
  confineDebugging()
  const { main } = await import('../dist/main.js')
  await main(process.argv.slice(2))
}
