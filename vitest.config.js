import { defineConfig } from 'vitest/config'

const lab = (name, options) => ({
  test: { name, include: [`test/lab/${name}-tests/**/*.test.ts`], hookTimeout: 300_000, ...options },
})

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      {
        test: {
          name: 'local',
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
      lab('soak', { testTimeout: 1_200_000 }),
    ],
  },
})
