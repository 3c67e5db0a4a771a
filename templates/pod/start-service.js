// Unpacks certlet's bundle and runs it. Arguments: the folder of the parts, the folder to unpack into, the parts'
// SHA-256 digests with commas between them, and certlet's own arguments.
import { createHash } from 'node:crypto'
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { brotliDecompressSync } from 'node:zlib'

const [source, target, digests, ...args] = process.argv.slice(1)

function readPart(digest) {
  try {
    const part = brotliDecompressSync(readFileSync(join(source, digest)), { maxOutputLength: 2 ** 24 })
    if (createHash('sha256').update(part).digest('hex') === digest) return part
  } catch {}
  console.error(`certlet's bundle does not have the SHA-256 ${digest}, so it was not run. Run certlet setup again.`)
  process.exit(1)
}

const files = JSON.parse(Buffer.concat(digests.split(',').map(readPart)))
rmSync(target, { recursive: true, force: true })
for (const [path, text] of Object.entries(files)) {
  mkdirSync(dirname(join(target, path)), { recursive: true })
  writeFileSync(join(target, path), text)
}
process.argv = [process.execPath, join(target, 'bin/run.js'), ...args]
await import(process.argv[1])
