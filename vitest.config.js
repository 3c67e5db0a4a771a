import { defineConfig } from 'vitest/config'

// A developer's own proxy must not steer the tests, whose workers inherit this environment.
for (const name of Object.keys(process.env)) {
  if (/^((https?|no|all)_proxy|vault_proxy_addr|vault_http_proxy)$/i.test(name)) delete process.env[name]
}

const setupFiles = ['test/support/setup.ts']

const lab = (name, options) => ({
  test: { name, setupFiles, include: [`test/lab/${name}-tests/**/*.test.ts`], hookTimeout: 300_000, ...options },
})

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      {
        test: {
          name: 'local',
          setupFiles,
          // Files share a process, its loaded modules and its command workers. setup.ts cleans up between them.
          isolate: false,
          include: ['test/**/*.test.ts'],
          exclude: ['test/lab/**'],
          testTimeout: 300_000,
          hookTimeout: 300_000,
        },
      },
      lab('fleet', { testTimeout: 180_000 }),
      lab('scale', { testTimeout: 300_000 }),
      lab('cluster', { testTimeout: 600_000 }),
      lab('trust', { testTimeout: 600_000 }),
      lab('services', { testTimeout: 600_000 }),
      lab('signer', { testTimeout: 600_000 }),
      lab('proxy', { testTimeout: 600_000 }),
      lab('vm', { testTimeout: 1_200_000 }),
      lab('soak', { testTimeout: 1_200_000 }),
    ],
  },
})
