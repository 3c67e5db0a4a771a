import { expect, test } from 'vitest'
import { COVERAGE_UNKNOWN } from '../../../src/core/rollout/coverage.js'
import { statusReport } from '../../../src/features/proxy/cli/status-report.js'
import { CertletError } from '../../../src/lib/errors.js'

test('5,000 nodes fit on a screen, and the JSON has them all', () => {
  const noProxy = Array.from({ length: 300 }, (_, index) => `node-${index}`)
  const nodes = Array.from({ length: 5000 }, (_, index) => {
    const name = `node-${index}`
    const running = { httpsProxy: 'http://***@proxy.test:3128', noProxy: name }
    const units = [{ unit: 'kubelet', exists: true, pid: 1, managed: true, running, foreign: [] }]
    if (index % 100 === 1)
      return { name, status: 'drift', units, drift: [{ unit: 'kubelet', reason: 'is \x1b[2Jodd' }] }
    if (index % 100 !== 2) return { name, status: 'ok', units, drift: [] }
    const error = new CertletError('unreachable', `no answer from ${name}`, 'Check NAME.')
    return { name, status: 'unreachable', units: [], drift: [], error }
  })
  const fleet = { settings: { httpsProxy: 'http://proxy.test:3128' }, noProxy: { shared: noProxy, warnings: [] } }
  const status = { fleet, nodes, ...COVERAGE_UNKNOWN }
  const { text, json, failed } = statusReport(status, false)
  expect(text.split('\n').length).toBeLessThan(24)
  expect(text).toContain('5000 nodes: 4900 ok, 50 drift, 50 unreachable')
  expect(text).toContain('drift: is \\x1b[2Jodd')
  expect([failed, json.nodes.length, json.settings.noProxy]).toEqual([true, 5000, noProxy])
})
