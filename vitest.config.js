import { accessSync, constants, existsSync, readFileSync, rmSync, statfsSync, writeFileSync } from 'node:fs'
import { defineConfig } from 'vitest/config'
import { BaseSequencer } from 'vitest/node'

// A developer's own proxy must not steer the tests, whose workers inherit this environment.
for (const name of Object.keys(process.env)) {
  if (/^((https?|no|all)_proxy|vault_proxy_addr|vault_http_proxy)$/i.test(name)) delete process.env[name]
}

/** In memory, the tests' many small files and syncs cost an eighth less. Containers often make it small or noexec. */
function isUsableForScratch(folder) {
  const probe = `${folder}/certlet-probe-${process.pid}`
  try {
    const { bavail, bsize } = statfsSync(folder)
    writeFileSync(probe, '', { mode: 0o700, flag: 'wx' })
    accessSync(probe, constants.X_OK)
    return bavail * bsize > 2 ** 31
  } catch {
    return false
  } finally {
    if (existsSync(probe)) rmSync(probe)
  }
}

/** Starts the files that mostly wait for a failing kubelet first, so that none of them is left to run alone at the end. */
class WaitingFilesFirst extends BaseSequencer {
  async sort(files) {
    const waits = ({ moduleId }) =>
      /support\/(failing-kubelet|transaction-faults|proxied-cluster)/.test(readFileSync(moduleId, 'utf8'))
    return (await super.sort(files)).toSorted((one, other) => waits(other) - waits(one))
  }
}

const SLOW = 'test/**/*.slow.test.ts'
const setupFiles = ['test/support/setup.ts']

const local = {
  globalSetup: ['test/support/commands/build.js'],
  setupFiles,
  // Files share a process, its loaded modules and its command workers. setup.ts cleans up between them.
  isolate: false,
  // Both cut the CPU time of garbage collection.
  execArgv: ['--single-threaded-gc', '--min-semi-space-size=16'],
  env: !process.env.TMPDIR && isUsableForScratch('/dev/shm') ? { TMPDIR: '/dev/shm' } : {},
  testTimeout: 300_000,
  hookTimeout: 300_000,
}

const lab = (name, options) => ({
  test: { name, setupFiles, include: [`test/lab/${name}-tests/**/*.test.ts`], hookTimeout: 300_000, ...options },
})

export default defineConfig({
  test: {
    // The local tests spend most of their time waiting for sandbox nodes, so more workers than cores is faster.
    maxWorkers: process.env.LAB ? 2 : 6,
    sequence: process.env.LAB ? {} : { sequencer: WaitingFilesFirst },
    projects: [
      { test: { ...local, name: 'local', include: ['test/**/*.test.ts'], exclude: ['test/lab/**', SLOW] } },
      { test: { ...local, name: 'slow', include: [SLOW] } },
      lab('fleet', { testTimeout: 180_000 }),
      lab('scale', { testTimeout: 300_000 }),
      lab('cluster', { testTimeout: 600_000 }),
      lab('trust', { testTimeout: 600_000 }),
      lab('services', { testTimeout: 600_000 }),
      lab('signer', { testTimeout: 600_000 }),
      lab('proxy', { testTimeout: 600_000 }),
      lab('pki', { testTimeout: 600_000 }),
      lab('pki-ha', { testTimeout: 900_000 }),
      ...['ca', 'ca-extend', 'ca-faults', 'ca-ha'].map((name) => lab(name, { testTimeout: 1_200_000 })),
      lab('setup', { testTimeout: 900_000 }),
      lab('docs', { testTimeout: 900_000 }),
      lab('vm', { testTimeout: 1_200_000 }),
      lab('soak', { testTimeout: 1_200_000 }),
    ],
  },
})
