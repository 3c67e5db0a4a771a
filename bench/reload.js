// A rotation with no flags, on real SSH hosts whose stand-in kubelets reload. As root: bench/run reload [HOSTS]
import { execFileSync, spawnSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { entry, figure, heading, interleaved, loadSource, seconds, time } from './measure.js'

const ROUNDS = 3
const TARGET_MS = 15_000

const lab = (path) => fileURLToPath(new URL(`../test/lab/${path}`, import.meta.url))
const { LAB } = process.env

if (!LAB) {
  const inside = [process.argv[2] ?? '30', process.execPath, process.argv[1]]
  process.exit(spawnSync(lab('fleet'), inside, { stdio: 'inherit' }).status ?? 1)
}

const lines = readFileSync(join(LAB, 'nodes'), 'utf8').trim().split('\n')
const hosts = lines.map((line) => line.split(' ')[0])
const on = (host, script) => execFileSync('on', [host, 'sh', '-ec', script], { encoding: 'utf8' })
const certlet = (...args) => [process.execPath, entry, ...args, '--dir', join(LAB, 'cluster')]
const restartsOf = (host) => on(host, 'cat /var/log/systemctl.log').match(/ restart /g)?.length ?? 0

await loadSource(['features/demo/watch-inodes'], LAB)
const kubelet = `#!/bin/sh\nexec "${process.execPath}" "${lab('reloading-kubelet.js')}" "${LAB}/source.cjs"\n`
writeFileSync(join(LAB, 'run-kubelet'), kubelet, { mode: 0o755 })
for (const host of hosts) {
  on(host, `systemctl stop kubelet; cp "${LAB}/run-kubelet" /etc/kubernetes/; systemctl start kubelet`)
  on(host, `timeout 60 sh -c 'until ss -Hltn sport = 10250 | grep -q .; do sleep 0.05; done'`)
}
writeFileSync(join(LAB, 'nodes.csv'), ['name,target', ...lines.map((line) => line.replace(' ', ','))].join('\n'))
for (const command of [certlet('pki', 'init'), certlet('node', 'import', join(LAB, 'nodes.csv'))]) time(command)

heading(`${hosts.length} kubelets that reload, median of ${ROUNDS}`)
const [{ wall }] = interleaved([certlet('certs', 'rotate')], ROUNDS, {
  env: { ...process.env, CERTLET_SETTLE: undefined },
})
const restarts = hosts.reduce((sum, host) => sum + restartsOf(host), 0)
figure('default certs rotate', seconds(wall), { text: `≤ ${seconds(TARGET_MS)}`, met: wall <= TARGET_MS })
figure('restarts, in all rounds', String(restarts), { text: 'none', met: restarts === 0 })
