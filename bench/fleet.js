// Rotation and status beside their peers, on real SSH hosts. As root: bench/run fleet [--quick]
import { execFileSync, spawnSync } from 'node:child_process'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { cost, entry, figure, heading, interleaved, ratio, seconds, time } from './measure.js'

const HOSTS = 100
const ANSIBLE_HOSTS = 10
const JOBS = '32'
const ROUNDS = 5

const here = (path) => fileURLToPath(new URL(path, import.meta.url))
const { LAB } = process.env
const quick = process.argv.includes('--quick')

if (!LAB) {
  execFileSync(here('install'), { stdio: 'inherit' })
  // The peers write plain files over certlet's links, so each side has hosts of its own.
  const inside = [String(2 * HOSTS), process.execPath, ...process.argv.slice(1)]
  process.exit(spawnSync(here('../test/lab/fleet'), inside, { stdio: 'inherit' }).status ?? 1)
}

const hosts = readFileSync(join(LAB, 'nodes'), 'utf8').trim().split('\n')
const [ours, theirs] = [hosts.slice(0, HOSTS), hosts.slice(HOSTS)]
const dir = join(LAB, 'cluster')
const certlet = (...args) => [process.execPath, entry, ...args, '--dir', dir]
const rotate = (...names) => certlet('certs', 'rotate', ...names, '--max-unavailable', JOBS, '--settle', '0')

/** A peer reads its hosts from $LAB/nodes. */
function peer(name, lines, ...args) {
  const lab = join(LAB, `peer-${lines.length}`)
  mkdirSync(lab, { recursive: true })
  writeFileSync(join(lab, 'nodes'), `${lines.join('\n')}\n`)
  return ['env', `LAB=${lab}`, here(`peers/${name}`), ...args, JOBS]
}

writeFileSync(join(LAB, 'ours.csv'), ['name,target', ...ours.map((line) => line.replace(' ', ','))].join('\n'))
for (const command of [certlet('pki', 'init'), certlet('node', 'import', join(LAB, 'ours.csv'))]) time(command)
const script = peer('ssh-script', theirs, join(dir, 'pki'))

heading(`${HOSTS} hosts, ${JOBS} at a time, median of ${ROUNDS}`)
const commands = [rotate(), script, certlet('certs', 'status'), peer('ssh-floor', theirs)]
const [rotation, scripted, status, floor] = interleaved(commands, ROUNDS, {}, cost)
ratio('rotate / ssh-script', rotation.wall, scripted.wall, 0.65)
ratio("the same, operator's CPU", rotation.cpu, scripted.cpu, 0.2)
ratio('status / ssh-floor', status.wall, floor.wall, 1.15)

if (!quick) {
  heading(`${ANSIBLE_HOSTS} hosts, median of 3`)
  const few = ours.slice(0, ANSIBLE_HOSTS).map((line) => line.split(' ')[0])
  const play = peer('ansible', theirs.slice(0, ANSIBLE_HOSTS), join(dir, 'pki'))
  // Through pipes, since Ansible refuses other descriptors that do not block.
  const [{ wall: mine }, { wall: ansible }] = interleaved([rotate(...few), play], 3, { stdio: 'pipe' })
  const faster = `${(ansible / mine).toFixed(1)}× (${seconds(ansible)} / ${seconds(mine)})`
  figure('Ansible / rotate', faster, { text: '≥ 10×', met: ansible / mine >= 10 })

  execFileSync(here('add-latency'), ['50'], { stdio: 'inherit' })
  heading(`${HOSTS} hosts, 50 ms away, median of 3`)
  const [far, farScript] = interleaved([rotate(), script], 3)
  ratio('rotate / ssh-script', far.wall, farScript.wall)
}
