#!/usr/bin/env node
// This folder is CommonJS, because Node's loader of ES modules would add a tenth to a small command's time.
const { join } = require('node:path')
const { confineDebugging } = require('./debugging.js')

// Scripts ask for the version often, and loading the framework would be most of the answer's time.
if (process.argv.length === 3 && process.argv[2] === '--version') {
  const { name, version } = require('../package.json')
  console.log(`${name}/${version} ${process.platform}-${process.arch} node-${process.version}`)
} else {
  confineDebugging()
  const { createLoader } = require('./loader.js')
  createLoader(join(__dirname, '../dist'))('./main.cjs').run(process.argv.slice(2))
}
