import { describe, expect, test } from 'vitest'
import { initialised } from '../../support/cli.js'
import { eventually, hostPool } from '../hosts.js'

const nextHost = hostPool(27, 45)
const DISK = '/var/lib/kubelet'
const PKI = `${DISK}/pki`
const STORE = `${PKI}/certlet`
// For the tests that have to wait it out.
const TIMEOUT = '6s'

const install = (node, path, script) => node.sh(`cat >${path} <<'END'\n#!/bin/sh\n${script}\nEND\nchmod +x ${path}`)
const serial = async (node) => (await node.served())?.serialNumber
const installedSerial = async (node) => (await node.sh(`openssl x509 -noout -serial -in ${PKI}/kubelet.crt`)).slice(7)
const isLocked = async (node) => (await node.sh(`[ ! -L ${STORE}/lock ] || echo yes`)) === 'yes'

async function runsScript(node) {
  const commands = await node.sh(`for process in /proc/[0-9]*; do
    [ ! $process/ns/uts -ef /proc/self/ns/uts ] || { cat $process/cmdline 2>/dev/null || :; echo; }
  done`)
  return commands.split('\n').includes('sh\0-s\0')
}

async function managed(flags = []) {
  const node = nextHost()
  await eventually(node.served, 'the kubelet')
  const certlet = await initialised()
  await certlet.ok(['node', 'bootstrap', node.name, ...flags])
  return { node, certlet, before: await serial(node) }
}

async function expectPair(node, wanted, when = '') {
  expect(await serial(node), `served ${when}`).toBe(wanted)
  expect(await installedSerial(node), `installed ${when}`).toBe(wanted)
  expect(await node.pairMatches(), `matching ${when}`).toBe(true)
}

async function expectUndoneAlone(node, before) {
  await eventually(async () => !(await isLocked(node)), 'the script to end')
  await expectPair(node, before)
  expect(await node.sh(`head -n 1 ${STORE}/served`)).toMatch(/^gen-\S+ \S+$/)
}

/** From now on the kubelet serves only its present pair. Started with another, it runs `instead` and exits. */
async function refuseNewPairs(node, instead = ':') {
  await node.sh(`cp ${PKI}/kubelet.crt /run/accepted.crt`)
  await install(
    node,
    '/etc/kubernetes/run-kubelet',
    `cmp -s ${PKI}/kubelet.crt /run/accepted.crt || { touch /run/refused; ${instead}; exit 1; }
    exec openssl s_server -quiet -www -accept 10250 -cert ${PKI}/kubelet.crt -key ${PKI}/kubelet.key`,
  )
}

const neverAnswer = (onConnection = ':') =>
  `exec ${process.execPath} -e 'net.createServer((client) => {
    client.on("error", () => {})
    child_process.spawnSync("sh", ["-c", process.argv[1]])
  }).listen(10250)' '${onConnection}'`

const useSmallDisk = (node) =>
  node.sh(
    `cp -a ${PKI} /run/pki; mount -t tmpfs -o size=64m,nr_inodes=80,mode=755 small ${DISK}; cp -a /run/pki ${DISK}/`,
  )

/** Each fills the disk, but for so many units. */
const FILL = {
  blocks: (spare) =>
    `mount -o remount,size=$(($(df -B1 --output=used ${DISK} | tail -1) + ${spare} * $(getconf PAGESIZE))) ${DISK}`,
  inodes: (spare) => `mount -o remount,nr_inodes=$(($(df --output=iused ${DISK} | tail -1) + ${spare})) ${DISK}`,
}
const MAKE_ROOM = `mount -o remount,size=64m,nr_inodes=80 ${DISK}`

/** The generations that are not whole, and whatever else has no place in a store at rest. */
const debris = (node) =>
  node.sh(`
    ls -A ${PKI} | grep -vxE 'certlet|kubelet(-ca)?[.]crt|kubelet[.]key' || :
    [ -d ${STORE} ] || exit 0
    cd ${STORE}
    ls -A | grep -vxE 'README|format|current|served|lease|restart[.]log|transaction-kubelet|gen-.*' || :
    [ -s format ] && [ -e current ] && [ -L ../kubelet.crt ] || echo 'an unused store'
    for file in gen-*/kubelet.crt gen-*/kubelet.key; do grep -qs -e '-END ' "$file" || echo "$file"; done
    for folder in gen-*; do [ -e "$folder/kubelet.crt" ] || echo "$folder"; done`)

describe('a kubelet or a link that fails', () => {
  test.concurrent.for([
    { fault: 'hangs', command: 'sleep 60', message: `did not end within ${TIMEOUT}` },
    { fault: 'does nothing', command: 'true', message: 'did not restart the kubelet' },
    { fault: 'fails', command: 'echo Unit not found. >&2; exit 5', message: 'failed: Unit not found.' },
  ])('a restart command that $fault leaves the old pair', async ({ command, message }) => {
    const { node, certlet, before } = await managed()
    await certlet.ok(['node', 'edit', node.name, '--restart-command', command])
    const { exitCode, nodes } = await certlet.json(`certs rotate --timeout ${TIMEOUT}`)
    expect(nodes).toMatchObject([{ outcome: 'rolled-back', error: { code: 'restart-failed' } }])
    expect(nodes[0].error.message).toContain(message)
    expect(exitCode).toBe(1)
    await expectPair(node, before)
    expect(await debris(node)).toBe('')
  })

  test.concurrent.for(['ssh', 'openssh'])(
    'a link that goes silent mid-commit costs one timeout, via %s',
    async (via) => {
      const { node, certlet, before } = await managed(['--via', via])
      const drop = (hook, port) => `chain ${hook}s { type filter hook ${hook} priority 0; tcp ${port} 22 drop; }`
      await refuseNewPairs(node, `nft 'table ip cut { ${drop('input', 'dport')}; ${drop('output', 'sport')}; }'`)
      const { exitCode, nodes } = await certlet.json(`certs rotate --timeout ${TIMEOUT}`)
      expect(nodes).toMatchObject([{ outcome: 'failed', error: { code: 'timeout' } }])
      expect(nodes[0].error.message).toBe(
        `the node did not answer within ${TIMEOUT}, while the change was being applied`,
      )
      expect(exitCode).toBe(1)
      await expectUndoneAlone(node, before)
    },
  )

  test.concurrent.for([
    { login: 'as root', flags: [] },
    { login: 'with sudo', flags: ['--user', 'ops'] },
    { login: 'via openssh', flags: ['--via', 'openssh'] },
  ])('a refused pair is undone though certlet is killed just past the commit, $login', async ({ flags }) => {
    const { node, certlet, before } = await managed(flags)
    await refuseNewPairs(node)
    const rotation = certlet.run(`certs rotate --timeout ${TIMEOUT}`)
    await eventually(() => node.sh('ls /run/refused'), 'the commit')
    rotation.kill('SIGKILL')
    expect((await rotation).signal).toBe('SIGKILL')
    await expectUndoneAlone(node, before)
    expect(await debris(node)).toBe('')

    // The same for a kubelet that starts well, and dies only once certlet is gone.
    await node.sh('rm /etc/kubernetes/run-kubelet')
    const settling = certlet.run('certs rotate --settle 10m')
    await eventually(async () => ![before, undefined].includes(await serial(node)), 'the new pair')
    await eventually(async () => !(await isLocked(node)), 'the end of the commit')
    settling.kill('SIGKILL')
    await settling
    await node.sh('kill -9 "$(cat /run/kubelet.pid)"')
    await eventually(async () => (await serial(node)) === before, 'the earlier pair')
    await expectUndoneAlone(node, before)
  })

  test.concurrent('a connection that is reset mid-commit is made anew, to learn that the pair was refused', async () => {
    const { node, certlet, before } = await managed()
    await refuseNewPairs(node, `kill "$(cut -d' ' -f2 ${STORE}/lease | cut -d: -f1)"`)
    const { nodes } = await certlet.json(`certs rotate --timeout ${TIMEOUT}`)
    expect(nodes).toMatchObject([{ outcome: 'rolled-back', error: { code: 'kubelet-not-back' } }])
    await expectPair(node, before)
  })

  const FILL_ALL = `${FILL.blocks(0)}; ${FILL.inodes(0)}`
  test.concurrent.for([
    { kubelet: 'exits while the disk fills', instead: FILL_ALL, code: 'kubelet-not-back' },
    { kubelet: 'accepts and never answers', instead: neverAnswer(), code: 'no-handshake' },
    { kubelet: 'never answers while the disk fills', instead: neverAnswer(FILL_ALL), code: 'no-handshake' },
  ])('a kubelet that $kubelet is back on its old pair', async ({ instead, code }) => {
    const { node, certlet, before } = await managed()
    await useSmallDisk(node)
    await refuseNewPairs(node, instead)
    const { exitCode, nodes } = await certlet.json(`certs rotate --timeout ${TIMEOUT}`)
    expect(nodes).toMatchObject([{ outcome: 'rolled-back', error: { code } }])
    expect(exitCode).toBe(1)
    const shrunk = !(await node.sh(`findmnt -no OPTIONS ${DISK}`)).match(/size=65536k|nr_inodes=80/)
    expect(shrunk, 'the disk filled').toBe(instead.includes(FILL_ALL))
    await expectPair(node, before)
    expect(await debris(node)).toBe('')
  })
})

describe('at every step', () => {
  test.concurrent.for(['inodes', 'blocks'])(
    'a disk that runs out of %s leaves the old pair and no debris',
    async (unit) => {
      const node = nextHost()
      await eventually(node.served, 'the kubelet')
      await useSmallDisk(node)
      const certlet = await initialised()
      for (const command of [`node bootstrap ${node.name}`, 'certs rotate']) {
        const before = await serial(node)
        await node.sh(`rm -rf /run/pki; cp -a ${PKI} /run/pki`)
        let spare = 0
        for (; ; spare++) {
          const when = `after ${command} with ${spare} ${unit} to spare`
          await node.sh(`rm -rf ${PKI}; cp -a /run/pki ${PKI}; ${FILL[unit](spare)}`)
          const [{ outcome, error }] = (await certlet.json(command)).nodes
          await node.sh(MAKE_ROOM)
          expect(await debris(node), when).toBe('')
          if (outcome === 'rotated') break
          expect({ outcome, ...error }, when).toMatchObject({ outcome: 'failed', code: 'cannot-write' })
          expect(error.hint).toContain('disk may be full')
          await expectPair(node, before, when)
        }
        expect(spare).toBeGreaterThan(2)
        await certlet.ok(`node bootstrap ${node.name}`)
        expect(await serial(node)).not.toBe(before)
        await certlet.ok('certs status')
      }
    },
  )

  test.concurrent('certlet that is killed leaves matching pairs, and the next run succeeds', async () => {
    const { node, certlet } = await managed()
    const second = nextHost()
    await certlet.ok(`node bootstrap ${second.name}`)
    const moments = [
      { at: node, tool: 'mkdir', when: 'as the key is made' },
      { at: node, tool: 'ln', when: 'as the lock is taken' },
      { at: node, tool: 'mv', when: 'at the switch' },
      { at: node, tool: 'rm', when: 'as the commit ends' },
      { at: second, tool: 'sed', when: "during the second node's restart" },
    ]
    for (const { at, tool, when } of moments) {
      // The node itself kills certlet, so the moment is exact. The lab's hosts share one table of processes.
      await at.sh(`cp /usr/bin/${tool} /run/${tool}; rm -f /run/victim`)
      await install(
        at,
        '/usr/bin/stand-in',
        `until [ -s /run/victim ]; do sleep 0.05; done
        cp --remove-destination /run/${tool} /usr/bin/${tool}
        kill -9 "$(cat /run/victim)"
        exec ${tool} "$@"`,
      )
      await at.sh(`mv /usr/bin/stand-in /usr/bin/${tool}`)
      const rotation = certlet.run('certs rotate')
      await at.sh(`echo ${rotation.pid} >/run/victim`)
      expect((await rotation).signal, when).toBe('SIGKILL')
      for (const each of [node, second]) {
        await eventually(async () => !(await runsScript(each)), 'the script to end')
        await expectPair(each, await installedSerial(each), when)
      }
      const { nodes } = await certlet.ok('certs rotate')
      expect(nodes, when).toMatchObject([{ outcome: 'rotated' }, { outcome: 'rotated' }])
    }
  })

  test.concurrent('a read-only disk is a clear error, and status still works', async () => {
    const { node, certlet, before } = await managed()
    await useSmallDisk(node)
    await node.sh(`mount -o remount,ro ${DISK}`)
    const { exitCode, nodes } = await certlet.json('certs rotate')
    expect(nodes).toMatchObject([{ outcome: 'failed', error: { code: 'cannot-write' } }])
    expect(nodes[0].error.message).toContain('Read-only file system')
    expect(exitCode).toBe(1)
    await expectPair(node, before)
    expect((await certlet.ok('certs status')).nodes).toMatchObject([{ status: 'ok' }])
  })
})
