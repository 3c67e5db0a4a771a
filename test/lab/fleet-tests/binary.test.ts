import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { beforeAll, expect, test } from 'vitest'
import { shellQuote } from '../../../src/lib/text.js'
import { cli, scratch } from '../../support/cli.js'
import { binary } from '../binary.js'
import { startTinyproxy } from '../egress.js'
import { eventually, hostPool } from '../hosts.js'

const checkout = fileURLToPath(new URL('../../..', import.meta.url))
const node = hostPool(53, 53)()

/** On the host, in a mount namespace without the checkout, and with a /tmp that cannot be written. */
async function alone(script) {
  const scene = `mount -t tmpfs -o ro none ${shellQuote(checkout)}
    mount -t tmpfs -o ro none /tmp
    cd /var/lib/cluster
    exec env -i PATH=/usr/bin:/usr/sbin HOME=/var/lib/cluster sh -ec ${shellQuote(script)}`
  return execa('on', [node.name, 'unshare', '--mount', 'sh', '-ec', scene], { stdin: 'ignore', reject: false })
}

async function output(script) {
  const { exitCode, stdout, stderr } = await alone(script)
  expect(exitCode, stderr).toBe(0)
  return stdout
}

beforeAll(async () => {
  const [built] = await Promise.all([binary(), binary()])
  await node.sh(`cp ${shellQuote(built)} /usr/bin/certlet; rm -f /usr/bin/node /usr/bin/nodejs; mkdir /var/lib/cluster`)
}, 300_000)

test('does the main job with no Node and no checkout', async () => {
  await output(`if command -v node || test -e ${shellQuote(join(checkout, 'templates'))}; then exit 1; fi`)
  await output('certlet pki init')
  const { nodes } = JSON.parse(await output(`certlet node bootstrap ${node.name} --via local --json`))
  expect(nodes).toMatchObject([{ outcome: 'rotated' }])
  const ca = new X509Certificate(await node.sh('cat /var/lib/cluster/pki/kubelet-ca.crt'))
  expect((await node.served()).verify(ca.publicKey)).toBe(true)
})

test('says what the package says, and completes every command', async () => {
  for (const line of ['--version', '--help', 'node bootstrap --help']) {
    expect(await output(`certlet ${line}`)).toBe((await cli().run(line)).stdout)
  }
  const completion = await output(
    'certlet autocomplete -r >/dev/null; cat .cache/certlet/autocomplete/functions/bash/*',
  )
  const { commands } = JSON.parse(readFileSync(join(checkout, 'oclif.manifest.json'), 'utf8'))
  for (const id of Object.keys(commands)) expect(completion).toContain(id)
})

test('refuses bad input as the package does, and is no general Node', async () => {
  expect(await alone('certlet certs rotat')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('certs rotate'),
  })
  expect(await alone(`certlet -e 'console.log(6 * 7)'`)).toMatchObject({ exitCode: 2, stdout: '' })
})

test('ignores NODE_OPTIONS, and packages that lie around it', async () => {
  const plain = await output('certlet pki --help')
  const littered = await output(`mkdir -p litter/.local/share/certlet; cd litter
    echo '{"name": "other", "type": "module", "oclif": {"bin": "other"}}' >package.json
    echo '{ not JSON' >.local/share/certlet/package.json
    HOME=$PWD NODE_OPTIONS='--require ./missing.js' certlet pki --help 2>&1`)
  expect(littered).toBe(plain)
})

test('runs the demo', async () => {
  expect(await output('TMPDIR=/run certlet demo')).toContain('All 3 sandbox kubelets are verified.')
})

test("answers the system's ssh, which asks it for a passphrase and for a line through the proxy", async () => {
  const key = join(scratch(), 'key')
  await execa('ssh-keygen', ['-t', 'ed25519', '-a', '1', '-N', 'key phrase', '-f', key])
  await node.sh(
    `cp ${key}.pub /etc/ssh/keys; /usr/sbin/sshd -p 2222 -o AuthorizedKeysFile=/etc/ssh/keys -o PidFile=none`,
  )
  await eventually(() => node.sh('ss -Hltn sport = :2222'), 'the second sshd')
  const { dir, env } = cli()
  const program = await binary()
  const certlet = (line) =>
    execa(program, line.split(' '), {
      cwd: dir,
      env: { ...env, CERTLET_SSH_PASSPHRASE: 'key phrase' },
      extendEnv: false,
    })
  await certlet('pki init')
  const proxy = await startTinyproxy(node, { user: 'me', password: 'word' })
  const through = `--ssh-proxy ${proxy.url.replace('//', '//me:word@')}`
  const login = `--via openssh -p 2222 -i ${key} --accept-new-host-key ${through}`
  const { stdout } = await certlet(`node wait ${node.name} ${login} --sentinel / --wait-timeout 0`)
  expect(stdout).toContain('is ready')
  expect(await proxy.log()).toContain(':2222')
  await proxy.stop()
})
