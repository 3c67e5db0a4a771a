import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { beforeAll, expect, test } from 'vitest'
import { initialised } from '../../support/cli.js'
import { host } from '../hosts.js'

const nodes = Array.from({ length: 100 }, (_, index) => host(index + 1))
const bastion = host(101)
const WIDE = '--max-unavailable 32 --timeout 90s'
const serials = (hosts) => Promise.all(hosts.map(async (node) => (await node.served()).serialNumber))

let certlet: Awaited<ReturnType<typeof initialised>>
beforeAll(async () => {
  certlet = await initialised()
  writeFileSync(
    join(certlet.dir, 'hosts.csv'),
    ['name,target', ...nodes.map((n) => `${n.name},${n.address}`)].join('\n'),
  )
})

test('case 14: a hundred nodes behind a bastion with the default MaxStartups share one connection, and are proven', async () => {
  await certlet.ok(`node import hosts.csv --bastion ${bastion.address}`)
  const result = await certlet.ok(`certs rotate ${WIDE}`)
  expect(result.nodes.map(({ outcome, proof }) => `${outcome} ${proof}`)).toEqual(nodes.map(() => 'rotated tunnel'))
  expect(result.nodes.map(({ serial }) => serial)).toEqual(await serials(nodes))
  expect(await bastion.sh('grep -c "Accepted publickey" /var/log/sshd.log')).toBe('1')
})

test('with five hosts down and the run killed halfway, --resume finishes the others and restarts none twice', async () => {
  writeFileSync(join(certlet.dir, 'certlet.yaml'), certlet.read('certlet.yaml').replace(/^ +bastion:.*\n/gm, ''))
  const down = [3, 20, 49, 71, 100].map((n) => nodes[n - 1])
  const up = nodes.filter((node) => !down.includes(node))
  const [before, restarts] = [await serials(up), await Promise.all(up.map((node) => node.restarts()))]
  for (const node of down) await node.sh('ip link set eth0 down')
  // With their addresses still cached, each dial would take most of a minute to fail.
  for (const node of down) await execa('ip', ['neigh', 'flush', 'to', node.address])

  const first = certlet.run(`certs rotate ${WIDE}`)
  let finished = 0
  for await (const line of first.iterable({ from: 'stderr' })) {
    if (line.includes('rotated') && ++finished === 48) first.kill('SIGKILL')
  }
  expect((await first).signal).toBe('SIGKILL')

  const { exitCode, stdout, stderr } = await certlet.run(`certs rotate --resume ${WIDE}`)
  expect([exitCode, stdout], stderr).toEqual([
    1,
    expect.stringContaining(`unreachable: ${down.map((n) => n.name).join(', ')}\n`),
  ])
  expect(stdout).toMatch(/^100 nodes: \d+ skipped, .*\b5 failed/)
  expect((await serials(up)).filter((serial) => before.includes(serial))).toEqual([])
  expect(await Promise.all(up.map((node) => node.restarts()))).toEqual(restarts.map((count) => count + 1))
})
