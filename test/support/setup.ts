// Runs for each test file. A hook at the top of another support module would run for a process's first file only.
import { afterAll, vi } from 'vitest'
import { removeScratches } from './cli.js'

afterAll(() => {
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs()
  removeScratches()
})
