// Whether time grows in step with the fleet, on sandbox nodes. Linux only: bench/run scale [SMALL LARGE]
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Sandbox } from '../dist/sandbox.js'
import { figure, heading, ratio, runCertlet, seconds } from './measure.js'

const [SMALL = 500, LARGE = 5000] = process.argv.slice(2).map(Number)

// Thousands of nodes on one disk would measure that disk's syncs.
if (existsSync('/dev/shm')) process.env.TMPDIR ??= '/dev/shm'

async function measure(count) {
  const sandbox = await Sandbox.start(count)
  try {
    const { home, nodes } = sandbox
    await runCertlet(home, 'pki init')
    writeFileSync(join(home, 'hosts'), nodes.map(({ name }) => name).join('\n'))
    const steps = { import: await runCertlet(home, 'node import hosts') }
    // Sandbox kubelets share one address, so each has a port of its own.
    const ports = new Map(nodes.map(({ name, kubeletPort }) => [name, kubeletPort]))
    const config = join(home, 'certlet.yaml')
    const withPort = (line, name) => `${line}\n    kubeletPort: ${ports.get(name)}`
    writeFileSync(config, readFileSync(config, 'utf8').replace(/^ {2}- name: (\S+)$/gm, withPort))
    steps.rotate = await runCertlet(home, 'certs rotate --max-unavailable 32 --settle 0')
    steps.status = await runCertlet(home, 'certs status')
    for (const [step, { wall, megabytes }] of Object.entries(steps)) {
      figure(`${step}, ${count} nodes`, `${seconds(wall)}, ${megabytes.toFixed(0)} MB`)
    }
    return Object.values(steps)
  } finally {
    await sandbox.close()
  }
}

heading(`${SMALL}, then ${LARGE} sandbox nodes`)
const [small, large] = [await measure(SMALL), await measure(LARGE)]
const total = (steps) => steps.reduce((sum, { wall }) => sum + wall, 0)
ratio(`${LARGE} / ${SMALL}`, total(large), total(small), (1.05 * LARGE) / SMALL)
const peak = Math.max(...large.map(({ megabytes }) => megabytes))
figure("certlet's peak memory", `${peak.toFixed(0)} MB`, { text: '≤ 200 MB', met: peak <= 200 })
