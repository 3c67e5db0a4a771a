// Another certlet process. It says when it is ready, and goes on when its standard input closes.
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { withFolderLock } from '../../../src/core/folder/lock/folder-lock.js'

const [job, dir, name] = process.argv.slice(2)

async function signal() {
  console.log('ready')
  await once(process.stdin.resume(), 'end')
}

const jobs = {
  hold: () => withFolderLock(dir, signal),

  async count() {
    await signal()
    await withFolderLock(dir, async () => {
      const count = Number(readFileSync(join(dir, 'count'), 'utf8'))
      await sleep(2)
      writeFileSync(join(dir, 'count'), String(count + 1))
    })
  },

  async bootstrap() {
    const folder = ClusterFolder.open(dir)
    await signal()
    await folder.ledger.record({ node: name, serial: '01', sans: [], issuedAt: '', notAfter: '', issuer: name })
    await folder.state.update(name, { pin: `pin of ${name}` })
    // Enough lines that some process compacts the log while the others append to it.
    await Promise.all(Array.from({ length: 200 }, (_, step) => folder.state.update(name, { address: `a${step}` })))
    await folder.editNodes((nodes) => [...nodes, { name, target: name, role: 'worker', via: 'ssh', extraSans: [] }])
    await folder.state.update(name, { holdsCaKey: true })
  },
}

jobs[job]()
