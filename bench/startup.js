// How long certlet takes to start, and how many remote commands a rotation takes.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { Sandbox } from '../dist/sandbox.js'
import { entry, figure, heading, interleaved } from './measure.js'

const NODES = 3
const ROUNDS = 30

const sandbox = await Sandbox.start(NODES)
const options = { cwd: sandbox.home, env: { PATH: process.env.PATH, HOME: sandbox.home } }
const certlet = (...args) => promisify(execFile)(process.execPath, [entry, ...args], options)
const commandsSoFar = () => sandbox.nodes.reduce((sum, node) => sum + node.sshd.commands, 0)

try {
  await certlet('pki', 'init')
  for (const node of sandbox.nodes)
    await certlet('node', 'bootstrap', node.name, `--kubelet-port=${node.kubeletPort}`, '--settle=0')

  heading(`Start-up, median of ${ROUNDS}`)
  // --version takes a short cut past the framework, so the others show what a real command pays.
  const lines = ['--version', '--help', 'node list']
  const commands = [['-e', '0'], ...lines.map((line) => [entry, ...line.split(' ')])]
  const [floor, ...times] = interleaved(
    commands.map((args) => [process.execPath, ...args]),
    ROUNDS,
    options,
  ).map(({ wall }) => wall)
  figure('node -e 0', `${floor.toFixed(0)} ms`)
  for (const [index, line] of lines.entries()) {
    const ratio = times[index] / floor
    const target = line === '--help' ? undefined : { text: '≤ 3×', met: ratio <= 3 }
    figure(`certlet ${line}`, `${times[index].toFixed(0)} ms, ${ratio.toFixed(2)}×`, target)
  }

  const before = commandsSoFar()
  await certlet('certs', 'rotate', '--settle', '0')
  const each = (commandsSoFar() - before) / NODES
  figure('remote commands a node, rotating', `${each}`, { text: '2', met: each <= 2 })
} finally {
  await sandbox.close()
}
