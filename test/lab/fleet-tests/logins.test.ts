import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { shellQuote } from '../../../src/lib/text.js'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { keygen } from '../../lib/transport/keygen.js'
import { entry, initialised, scratch } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'

const LONG = 60_000
const VIAS = ['ssh', 'openssh']
const LAB_KEY = `${process.env.HOME}/.ssh/id_ed25519`
const hostKeyOf = ({ name }) => readFileSync(`${process.env.LAB}/hosts/${name}/host_key.pub`, 'utf8').trim()
const logins = async (node) => Number(await node.sh('grep -c "Accepted publickey" /var/log/sshd.log || :'))

/** Runs `certlet node bootstrap` with the lab's key, and checks that the kubelet then serves a new certificate. */
async function bootstraps(certlet, node, flags, env) {
  const before = await node.served()
  await certlet.ok(`node bootstrap ${node.name} ${flags}`.trim(), env)
  await servesNew(node, before)
}

async function servesNew(node, before) {
  const after = await node.served()
  expect(after.issuer).toContain('kubelet-ca')
  expect(after.serialNumber).not.toBe(before.serialNumber)
}

async function refuses(certlet, node, flags, pattern, env) {
  const { exitCode, stderr } = await certlet.run(`node bootstrap ${node.name} ${flags}`.trim(), env)
  expect(stderr).toMatch(pattern)
  expect(exitCode).not.toBe(0)
}

/** Starts a second sshd on port 2222, with these settings ahead of the lab's. */
async function secondSshd(node, ...settings) {
  const config = [...settings, 'Port 2222', 'PidFile none'].map(shellQuote).join(' ')
  await node.sh(`printf '%s\\n' ${config} | cat - /etc/ssh/sshd_config >/etc/ssh/second
    /usr/sbin/sshd -f /etc/ssh/second -E /var/log/sshd.log`)
  await eventually(() => node.sh('ss -Hltn sport = :2222'), 'the second sshd')
}

function fileWith(text) {
  const path = join(scratch(), 'file')
  writeFileSync(path, text)
  return path
}

/** A ~/.ssh of its own. The system's ssh ignores HOME, so a wrapper on PATH points it there. */
async function operator({ config = '', knownHosts = readFileSync(`${process.env.HOME}/.ssh/known_hosts`) } = {}) {
  const HOME = scratch()
  const known = join(HOME, '.ssh/known_hosts')
  await execa('mkdir', [join(HOME, '.ssh')])
  writeFileSync(known, knownHosts)
  writeFileSync(join(HOME, '.ssh/config'), `${config}\nHost *\nUserKnownHostsFile ${known}\nIdentityFile ${LAB_KEY}\n`)
  writeFileSync(join(HOME, 'ssh'), `#!/bin/sh\nexec /usr/bin/ssh -F ${HOME}/.ssh/config "$@"\n`, { mode: 0o755 })
  return { ...(await initialised({ env: { HOME, PATH: `${HOME}:${process.env.PATH}` } })), known }
}

/** Runs certlet on a terminal, and types each answer when its question appears. */
async function onTerminal(certlet, line, answers) {
  const command = [process.execPath, entry, ...line.split(' ')].map(shellQuote).join(' ')
  const options = { cwd: certlet.dir, env: certlet.env, extendEnv: false, reject: false, timeout: LONG }
  const terminal = execa('script', ['-qec', `stty cols 200 rows 50; ${command}`, '/dev/null'], options)
  let unread = ''
  terminal.stdout.on('data', (chunk) => {
    unread += chunk
    if (!answers[0]?.[0].test(unread)) return
    unread = ''
    terminal.stdin.write(`${answers.shift()[1]}\r`)
  })
  const { exitCode, stdout } = await terminal
  expect({ exitCode, unasked: answers }, stdout).toEqual({ exitCode: 0, unasked: [] })
  return stdout
}

function connector() {
  const made = createConnector({ timeoutMs: LONG, acceptNewHostKey: false, readOnly: true })
  onTestFinished(() => made.close())
  return made
}

const wantsPassword = (node) =>
  node.sh(`echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops; echo 'Defaults !fqdn' >>/etc/sudoers.d/ops
    sed -i "s|^ops:[^:]*|ops:$(openssl passwd -6 'open sesame')|" /etc/shadow
    printf '%s required pam_unix.so nodelay\\n' auth account session >/etc/pam.d/sudo`)

let certlet: Awaited<ReturnType<typeof initialised>>
beforeAll(async () => {
  certlet = await initialised()
})

test.each([
  ['fish', 1],
  ['tcsh', 2],
])('a noisy %s login, with umask 077, a noexec /tmp and a sudo password', async (shell, n) => {
  const node = host(n)
  await wantsPassword(node)
  await node.sh(`sed -i 's|^ops:.*|ops:x:4242:4242::/run/ops:/usr/bin/${shell}|' /etc/passwd
    mkdir -p /run/ops/.config/fish
    printf 'umask 077\\necho -n Welcome\\n' | tee /run/ops/.cshrc >/run/ops/.config/fish/config.fish
    mkdir -p /run/ops/.local/share/fish/generated_completions; chown -R ops /run/ops
    mount --rbind /tmp /tmp; mount -o remount,bind,noexec /tmp`)
  await secondSshd(node, `Banner ${fileWith('Authorised use only\n')}`)
  await bootstraps(certlet, node, '--user ops -p 2222', { CERTLET_SUDO_PASSWORD: 'open sesame' })
  const modes = await node.sh('cd /var/lib/kubelet/pki; stat -Lc %a kubelet.crt kubelet.key kubelet-ca.crt')
  expect(modes).toBe('644\n600\n644')
})

test('every way in which sudo says no is a clear error', async () => {
  const node = host(3)
  await wantsPassword(node)
  await refuses(certlet, node, '-u ops', /Set CERTLET_SUDO_PASSWORD/)
  await refuses(certlet, node, '-u ops', /did not accept the password/, { CERTLET_SUDO_PASSWORD: 'touch /run/ran' })
  await refuses(certlet, node, '-u ops --no-sudo', /sudo/)
  await node.sh('echo "Defaults requiretty" >>/etc/sudoers.d/ops')
  await refuses(certlet, node, '-u ops', /!requiretty/, { CERTLET_SUDO_PASSWORD: 'open sesame' })
  await node.sh('rm /usr/bin/sudo')
  await refuses(certlet, node, '-u ops', /has no sudo/)
})

test.each([
  ['ssh', 4],
  ['openssh', 5],
])('--via %s asks on a terminal about the host key, a passphrase and the sudo password', async (via, n) => {
  const node = host(n)
  const { path, key } = keygen('ed25519', 'key phrase')
  await wantsPassword(node)
  await secondSshd(node, `AuthorizedKeysFile /etc/ssh/keys`)
  await node.sh(`echo '${key}' >/etc/ssh/keys`)
  const [own, before] = [await operator({ knownHosts: '' }), await node.served()]
  // --wait logs in twice, and must not ask twice.
  const line = `node bootstrap ${node.name} -p 2222 -u ops -i ${path} --via ${via} --wait --sentinel /`
  const screen = await onTerminal(own, line, [
    [/Trust it\?/, 'y'],
    [/passphrase for/i, 'key phrase'],
    [/sudo password for ops/, 'open sesame'],
  ])
  expect(screen).not.toMatch(/key phrase|sesame/)
  expect(readFileSync(own.known, 'utf8')).toBe(`[${node.name}]:2222 ${hostKeyOf(node)}\n`)
  await servesNew(node, before)
})

test('a hashed known_hosts with only the RSA key, whose pin then holds for both clients', async () => {
  const [node, rsa] = [host(6), keygen('rsa')]
  await secondSshd(node, `HostKey ${rsa.path}`)
  const own = await operator({ knownHosts: `[n6]:2222 ${rsa.key}\n` })
  await execa('ssh-keygen', ['-H', '-f', own.known])
  await bootstraps(own, node, '-p 2222')
  writeFileSync(own.known, '')
  await own.ok('certs rotate')
  await own.ok('node edit n6 --via openssh')
  await own.ok('certs rotate')
  expect(readFileSync(own.known, 'utf8')).toBe('')
})

test.each(VIAS)('--via %s refuses an unknown, changed or revoked key, and another machine', async (via) => {
  const [node, own] = [host(7), await operator({ knownHosts: '' })]
  await refuses(own, node, `--via ${via}`, /--accept-new-host-key/)
  writeFileSync(own.known, `\nn7 ${hostKeyOf(host(8))}\n`)
  await refuses(own, node, `--via ${via} --accept-new-host-key`, /line 2 of .*ssh-keygen -R n7/s)
  writeFileSync(own.known, `n7 ${hostKeyOf(node)}\n@revoked * ${hostKeyOf(node)}\n`)
  await refuses(own, node, `--via ${via}`, /revoked/)
  expect(await node.restarts()).toBe(0)
  const pinned = connector().connect({ via, target: 'n7' }, hostKeyOf(host(8)))
  await expect(pinned).rejects.toMatchObject({ code: 'other-machine' })
})

test('the seventh key in the agent gets past MaxAuthTries 6, and is first for the next login', async () => {
  const [node, SSH_AUTH_SOCK] = [host(8), join(scratch(), 'agent')]
  const keys = ['ed25519', 'ed25519', 'ecdsa', 'ed25519', 'ed25519', 'ed25519', 'rsa'].map((type) => keygen(type))
  const agent = execa('ssh-agent', ['-D', '-a', SSH_AUTH_SOCK], { reject: false })
  onTestFinished(() => void agent.kill())
  const paths = keys.map(({ path }) => path)
  await eventually(() => execa('ssh-add', paths, { env: { SSH_AUTH_SOCK } }), 'the agent')
  for (const each of [node, host(9)]) await secondSshd(each, `AuthorizedKeysFile ${fileWith(keys[6].key)}`)
  await bootstraps(await operator(), node, '-p 2222', { SSH_AUTH_SOCK })

  vi.stubEnv('SSH_AUTH_SOCK', SSH_AUTH_SOCK)
  onTestFinished(() => void vi.unstubAllEnvs())
  const shared = connector()
  for (const target of ['n8', 'n9']) await shared.connect({ via: 'ssh', target, port: 2222 }, undefined)
  expect(await node.sh('cat /var/log/sshd.log')).toContain('Too many authentication failures')
  expect(await host(9).sh('cat /var/log/sshd.log')).not.toContain('Too many authentication failures')
})

test.each(VIAS)('--via %s with no terminal: one locked key opens a new bastion and a new node', async (via) => {
  const [bastion, node, { path, key }] = [host(9), host(8), keygen('ed25519', 'key phrase')]
  const keys = fileWith(key)
  const port = via === 'ssh' ? 2223 : 2224
  for (const each of [bastion, node]) await each.sh(`/usr/sbin/sshd -p ${port} -o AuthorizedKeysFile=${keys}`)
  for (const each of [bastion, node]) await eventually(() => each.sh(`ss -Hltn sport = :${port}`), 'sshd')
  await node.sh('rm -rf /var/lib/kubelet/pki/* /var/lib/kubelet/pki/.[a-z]*; systemctl restart kubelet')
  await eventually(node.served, 'the kubelet')
  const own = await operator({ knownHosts: '' })
  const flags = `--via ${via} -t ${node.address} -p ${port} -i ${path} --bastion n9:${port} --accept-new-host-key`
  await bootstraps(own, node, flags, { CERTLET_SSH_PASSPHRASE: 'key phrase' })
  expect(readFileSync(own.known, 'utf8').trim().split('\n')).toHaveLength(2)
})

test('Dropbear', async () => {
  const node = host(10)
  await node.sh(`mkdir -m 700 /run/.ssh; cp ${LAB_KEY}.pub /run/.ssh/authorized_keys
    dropbearkey -t ecdsa -f /run/dropbear.key; /usr/sbin/dropbear -r /run/dropbear.key -p 2222 -P /run/dropbear.pid`)
  await eventually(() => node.sh('ss -Hltn sport = :2222'), 'Dropbear')
  await bootstraps(await operator(), node, '-p 2222 --accept-new-host-key')
})

/** Has a host ignore port 10250 from the operator, whose address stays free for SSH. */
const closeKubeletPort = (node) => node.sh('ip rule add to 10.99.0.1 ipproto tcp sport 10250 blackhole')

test('a chain of ProxyJumps, to a kubelet that the operator cannot dial', async () => {
  const [first, second, node] = [host(11), host(12), host(13)]
  const own = await operator({ config: `Host n13\nHostName ${node.address}\nProxyJump ops@n11,${second.address}` })
  await closeKubeletPort(node)
  const [before, hops] = [await node.restarts(), [await logins(first), await logins(second)]]
  expect((await own.ok('node bootstrap n13')).stderr).toContain('rotated')
  expect(await node.restarts()).toBe(before + 1)
  expect([await logins(first), await logins(second)]).toEqual(hops.map((count) => count + 1))
})

test('with port 10250 closed and forwarding off, the node itself gives the proof', async () => {
  const node = host(14)
  await closeKubeletPort(node)
  await secondSshd(node, 'AllowTcpForwarding no')
  expect((await certlet.ok('node bootstrap n14 -p 2222')).stderr).toContain('rotated')
  for (const via of VIAS) {
    const tunnel = async (port) =>
      (await connector().connect({ via, target: 'n14', port })).tunnel('127.0.0.1', 9, LONG)
    await expect(tunnel(2222)).rejects.toMatchObject({ code: 'no-forwarding' })
    await expect(tunnel(22)).rejects.toMatchObject({ code: 'tunnel-refused' })
  }
})

test('many logins share one connection to a bastion, which is opened again if it drops', async () => {
  const [bastion, shared] = [host(11), connector()]
  const before = await logins(bastion)
  const reach = (n) => shared.connect({ via: 'ssh', target: host(n).address, bastion: 'root@n11:22' }, undefined)
  const lines = await Promise.all(Array.from({ length: 24 }, (_, index) => reach(12 + (index % 4))))
  expect(await logins(bastion)).toBe(before + 1)
  const sessions = await bastion.sh(`ss -Htnp state established sport = :22 | grep -o 'pid=[0-9]*' | cut -d= -f2`)
  for (const pid of sessions.split('\n')) process.kill(Number(pid), 'SIGKILL')
  await expect(lines[0].run('sleep 5', LONG)).rejects.toMatchObject({ code: 'connection-lost' })
  expect((await (await reach(12)).run('hostname', LONG)).stdout).toBe('n12\n')
  expect(await logins(bastion)).toBe(before + 2)
})

test('--via openssh takes SSH certificates and a ProxyCommand, to which the built-in client points', async () => {
  const [node, authority, user] = [host(16), keygen(), keygen()]
  const hostKey = fileWith(hostKeyOf(node))
  await execa('ssh-keygen', ['-s', authority.path, '-I', 'user', '-n', 'root', `${user.path}.pub`])
  await execa('ssh-keygen', ['-s', authority.path, '-I', 'host', '-h', hostKey])
  const trust = [`TrustedUserCAKeys ${authority.path}.pub`, `HostCertificate ${hostKey}-cert.pub`]
  await secondSshd(node, 'AuthorizedKeysFile none', ...trust)
  const own = await operator({
    config: `Host piped\nHostName ${node.address}\nProxyCommand ssh -W %h:%p n11`,
    knownHosts: `n11 ${hostKeyOf(host(11))}\n@cert-authority *:2222 ${authority.key}\n`,
  })
  const flags = `-p 2222 -i ${user.path}`
  await refuses(own, node, `${flags} -t piped`, /ProxyCommand.*--via openssh/s)
  await refuses(own, node, flags, /certificate authority.*--via openssh/s)
  await bootstraps(own, node, `${flags} -t piped --via openssh`)
})

test.each(['SIGINT', 'SIGKILL'])('--via openssh through a bastion leaves nothing behind after %s', async (signal) => {
  const [node, TMPDIR] = [host(signal === 'SIGINT' ? 15 : 17), scratch()]
  await node.sh(`mv /usr/bin/systemctl /usr/bin/systemctl.real
    printf '#!/bin/sh\\ncase "$*" in *restart*) touch /run/held; until [ -e /run/go ]; do sleep 0.1; done;; esac
      exec systemctl.real "$@"\\n' >/usr/bin/systemctl; chmod +x /usr/bin/systemctl; touch /run/go`)
  const own = await initialised()
  await bootstraps(own, node, `-t ${node.address} --bastion n11 --via openssh`)
  await node.sh('rm /run/go /run/held')
  const rotation = own.run('certs rotate', { TMPDIR }, { detached: true })
  await eventually(() => node.sh('ls /run/held'), 'the restart to begin')
  expect(readdirSync(TMPDIR)).toHaveLength(1)
  // To the whole process group, as a terminal sends it.
  process.kill(-rotation.pid, signal)
  await node.sh('touch /run/go')
  const { stdout, stderr } = await rotation
  expect((stdout + stderr).includes('rotated')).toBe(signal === 'SIGINT')
  await eventually(async () => !(await node.sh('ss -Htn state established sport = :22')), 'ssh to end')
  await eventually(() => readdirSync(TMPDIR).length === 0, 'the socket to go')
})

test('--via local, on the node and nowhere else', async () => {
  const [node, own] = [host(18), await initialised()]
  const run = (on, line) => on.sh(`cd ${own.dir}; CERTLET_SETTLE=0 ${process.execPath} ${entry} ${line}`)
  const before = await node.served()
  await run(node, 'node bootstrap n18 --via local')
  await servesNew(node, before)
  expect(await logins(node)).toBe(0)
  await expect(run(host(7), 'certs rotate')).rejects.toThrow(/not the machine that was bootstrapped/)
})
