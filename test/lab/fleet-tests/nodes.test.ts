import { once } from 'node:events'
import { appendFileSync, readFileSync } from 'node:fs'
import { connect, createServer, isIP } from 'node:net'
import { join } from 'node:path'
import { execa } from 'execa'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { cli, initialised, scratch } from '../../support/cli.js'
import { eventually, hostPool } from '../hosts.js'

const nextHost = hostPool(19, 26)
const STORE = '/var/lib/kubelet/pki/certlet'
const inLab = (node, file) => join(process.env.LAB, 'hosts', node.name, file)

function alsoKnownAs(node, address) {
  const key = readFileSync(inLab(node, 'host_key.pub'), 'utf8')
  appendFileSync(join(process.env.HOME, '.ssh/known_hosts'), `${address} ${key}`)
}

/** The addresses in the served certificate, written as `ip` writes them, less loopback. */
async function servedAddresses(node) {
  const names = (await node.served()).subjectAltName.split(', ').map((name) => name.replace('IP Address:', ''))
  return names
    .filter(isIP)
    .map((address) => (address.includes(':') ? new URL(`http://[${address}]`).hostname.slice(1, -1) : address))
    .filter((address) => !['127.0.0.1', '::1'].includes(address))
    .sort()
}

/** Gives a node two more networks, and returns what `hostname -I` then prints. */
async function addAddresses(node, n) {
  await node.sh(`
    ip link add eth1 up type veth peer name eth2
    ip link set eth2 up
    ip addr add 192.168.${n}.5/24 dev eth1
    ip addr add 192.168.${n}.6/24 dev eth1
    ip addr add fd00:${n}::5/64 dev eth1 nodad`)
  return (await node.sh('hostname -I')).trim().split(' ').sort()
}

/**
 * Replaces sshd by a Dropbear whose logins find no program but BusyBox's. Returns the flags for such a node: the
 * kubelet and its service manager stay outside, since they need openssl.
 */
async function becomeBusyBox(node, { withIp }) {
  // BusyBox's own shell runs an applet whether or not there is a link to it, so only dash can be without `ip`.
  const strip = 'rm /run/box/ip /run/box/hostname /run/box/sh; cp /usr/bin/dash /run/box/sh'
  await node.sh(`
    mkdir /run/box /run/.ssh
    cp /usr/bin/busybox /usr/sbin/dropbear /run/box/
    cp /usr/bin/nsenter /run/outside
    for applet in $(busybox --list); do [ -e "/run/box/$applet" ] || ln -s busybox "/run/box/$applet"; done
    ${withIp ? '' : strip}
    cp "$LAB/authorized_keys" /run/.ssh/
    dropbearconvert openssh dropbear ${inLab(node, 'host_key')} /run/dropbear.key
    kill "$(cat /run/sshd.pid)"`)
  await eventually(async () => (await node.sh('ss -Hltn sport = :22')) === '', 'sshd to end')
  await node.sh(`unshare --mount sh -ec '
    mount --bind /run/box /usr/sbin
    mount --bind /run/box /usr/bin
    /usr/sbin/dropbear -r /run/dropbear.key' >/dev/null 2>&1`)
  const pid = readFileSync(inLab(node, 'pid'), 'utf8').trim()
  return ['--restart-command', `/run/outside --target ${pid} --mount /usr/bin/systemctl restart kubelet`]
}

const overSsh = async (node, command) => (await execa('ssh', [node.name, command], { stdin: 'ignore' })).stdout

describe('a BusyBox node behind Dropbear', () => {
  test.for([
    { tools: "BusyBox's sh and ip", withIp: true, found: 'ip hostname', n: 31 },
    { tools: 'neither ip nor hostname', withIp: false, found: '', n: 32 },
  ])('with $tools gets a key from the operator, and the addresses of hostname -I', async ({ withIp, found, n }) => {
    const node = nextHost()
    const addresses = await addAddresses(node, n)
    expect(addresses).toHaveLength(4)
    const flags = await becomeBusyBox(node, { withIp })
    const tools = 'echo $(for tool in ip hostname openssl; do command -v $tool >/dev/null && echo $tool; done)'
    expect(await overSsh(node, tools)).toBe(found)
    const certlet = await initialised()

    for (const command of [
      ['node', 'bootstrap', node.name, ...flags],
      ['certs', 'rotate'],
    ]) {
      const before = await node.served()
      const { nodes, stderr } = await certlet.ok(command)
      expect(nodes).toMatchObject([{ outcome: 'rotated' }])
      expect(stderr).toContain('the node has no openssl')
      expect((await node.served()).publicKey.equals(before.publicKey)).toBe(false)
      expect(await servedAddresses(node)).toEqual(addresses)
    }
    expect(await node.sh('stat -Lc %a /var/lib/kubelet/pki/kubelet.key')).toBe('600')
    expect((await certlet.ok('certs status')).nodes).toMatchObject([{ status: 'ok' }])
    await certlet.ok(`certs rollback ${node.name}`)
    await certlet.ok(`node remove ${node.name} --restore`)
    expect(await node.sh('ls /var/lib/kubelet/pki')).toBe('kubelet.crt\nkubelet.key')
    expect(await node.pairMatches()).toBe(true)
  })
})

test('2,000 Service addresses, docker0 and 300 veths stay out of the certificate, with ip or without', async () => {
  const node = nextHost()
  const range = (length) => Array.from({ length }, (_, i) => i)
  // Bridges, because not every kernel has dummy links.
  const commands = [
    'link add kube-ipvs0 up type bridge',
    ...range(2000).map((i) => `addr add 10.96.${Math.floor(i / 250)}.${(i % 250) + 1}/32 dev kube-ipvs0`),
    'link add docker0 up type bridge',
    'addr add 172.17.0.1/16 dev docker0',
    ...range(150).flatMap((i) => [`link add veth${i}a up type veth peer name veth${i}b`, `link set veth${i}b up`]),
  ]
  await execa('on', [node.name, 'ip', '-batch', '-'], { input: commands.join('\n') })
  await eventually(async () => Number(await node.sh('grep -c ^fe80.*veth /proc/net/if_inet6')) === 300, 'the veths')
  const certlet = await initialised()

  await certlet.ok(`node bootstrap ${node.name}`)
  expect(await servedAddresses(node)).toEqual([node.address])

  await node.sh('rm /usr/bin/ip; ! command -v ip')
  expect((await certlet.ok('certs rotate')).nodes).toMatchObject([{ outcome: 'rotated' }])
  expect(await servedAddresses(node)).toEqual([node.address])
  await certlet.ok('certs status')
})

describe('an IPv6-only node', () => {
  const node = nextHost()
  beforeAll(async () => {
    await execa('ip', ['addr', 'replace', 'fd00::1/64', 'dev', 'br0', 'nodad'])
    await node.sh('ip -4 addr flush dev eth0; ip addr add fd00::5/64 dev eth0 nodad')
    alsoKnownAs(node, 'fd00::5')
  })

  test.for(['ssh', 'openssh'])('is bootstrapped and rotated via %s', async (via) => {
    await node.sh('rm -rf /var/lib/kubelet/pki/*; systemctl restart kubelet')
    await eventually(() => node.sh('ss -Hltn sport = :10250'), 'the kubelet')
    const certlet = await initialised()
    const extra = ['--extra-sans', ' A.Example.com., 2001:DB8:0::1,,a.example.com']
    await certlet.ok(['node', 'bootstrap', 'six', '--target', '[fd00::5]', '--via', via, ...extra])
    expect((await certlet.ok('certs rotate')).nodes).toMatchObject([{ outcome: 'rotated', proof: 'direct' }])

    const [{ sans }] = (await certlet.ok('certs status')).nodes
    expect(sans.toSorted()).toEqual(['127.0.0.1', '2001:db8::1', '::1', 'a.example.com', 'fd00::5', 'localhost', 'six'])
    const client = 's_client -connect [fd00::5]:10250 -verify_ip fd00::5 -CAfile pki/kubelet-ca.crt -x509_strict'
    const { stdout } = await execa('openssl', client.split(' '), { cwd: certlet.dir, input: '' })
    expect(stdout).toContain('Verify return code: 0 (ok)')
  })
})

test("a node behind a forwarded port is proven by its own kubelet, not by the gateway's", async () => {
  const [node, other] = [nextHost(), nextHost()]
  const gateway = '127.99.0.1'
  for (const [port, { address }] of [
    [22, node],
    [10250, other],
  ]) {
    const relay = createServer((near) => {
      const far = connect(port, address)
      near.on('error', () => far.destroy()).pipe(far)
      far.on('error', () => near.destroy()).pipe(near)
    })
    await once(relay.listen(port, gateway), 'listening')
    onTestFinished(() => void relay.close())
  }
  alsoKnownAs(node, gateway)
  const before = await eventually(node.served, 'the kubelet')
  const certlet = await initialised()

  const { nodes } = await certlet.ok(`node bootstrap ${node.name} --target ${gateway}`)
  expect(nodes).toMatchObject([{ outcome: 'rotated', proof: 'tunnel' }])
  const { serialNumber } = await node.served()
  expect(serialNumber).not.toBe(before.serialNumber)
  expect((await certlet.ok('certs status')).nodes).toMatchObject([{ status: 'ok', serial: serialNumber }])
  expect((await certlet.ok('certs rotate --if-needed')).nodes).toMatchObject([{ outcome: 'skipped' }])
  expect(await other.restarts()).toBe(0)
})

test('a run from elsewhere keeps off a node that is settling, and is let in once that run is killed', async () => {
  const [node, waiting] = [nextHost(), nextHost()]
  const here = await initialised()
  for (const { name } of [node, waiting]) await here.ok(`node bootstrap ${name}`)
  const elsewhere = cli({ dir: scratch() })
  await execa('cp', ['-a', `${here.dir}/.`, elsewhere.dir])
  const before = await node.served()

  const settling = here.run('certs rotate --settle 10m')
  onTestFinished(() => void settling.kill('SIGKILL'))
  await eventually(async () => (await node.served()).serialNumber !== before.serialNumber, 'the new certificate')
  await eventually(() => node.sh(`[ ! -L ${STORE}/lock ] && echo free`), 'the end of the commit')
  const refused = await elsewhere.json(`certs rotate ${node.name}`)
  expect(refused).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'failed', error: { code: 'busy' } }] })
  expect(refused.nodes[0].error.message).toContain(`process ${settling.pid} on operator`)
  expect(await node.restarts()).toBe(2)
  await elsewhere.ok(`certs status ${node.name}`)

  settling.kill('SIGKILL')
  await settling
  expect((await elsewhere.ok(`certs rotate ${node.name}`)).nodes).toMatchObject([{ outcome: 'rotated' }])
})
