import { execFileSync } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { resolveWithSsh } from '../../../src/lib/transport/openssh/arguments.js'
import { SshConfig } from '../../../src/lib/transport/ssh/config.js'
import { parseJump } from '../../../src/lib/transport/ssh/route.js'
import { scratch } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'

const INCLUDED = ['1.conf', 'A.conf', 'b.conf', 'c d.conf', '[e].conf', '.f.conf', 'g/1.conf', 'g-h/1.conf']

function homeWith(config) {
  const home = scratch()
  const folder = join(home, '.ssh/conf.d')
  for (const [index, name] of INCLUDED.entries()) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), `IdentityFile /key${index}\n`)
  }
  // ssh takes a relative Include from the account's home, whatever HOME says.
  writeFileSync(join(home, '.ssh/config'), `${config.replace('conf.d', folder)}\nHost *\nIdentityFile /last\n`)
  return home
}

test.each([
  ...[
    '[0-9]*',
    '[!0-9]*',
    '[[:upper:]b]*',
    '[]b]*',
    '[b-A]*',
    '[.]*',
    '\\[e*',
    '[e',
    '*/1.conf',
    'c\\ d.conf',
    '?.conf',
  ].map((pattern) => `Include conf.d/${pattern}`),
  "Include 'conf.d/c d.conf'",
  "IdentityFile '~/my key'",
  'IdentityFile ~/my\\ key',
  'IdentityFile ~/"my "\'own \'key#1 # comment',
  'IdentityFile "/a\\ b\\"c\\\\d\\e"',
  'IdentityFile2 /old',
  'Port ssh\nPort 23',
  'Port www',
  '"Port" +23',
  'ProxyJump a:2,u@[fd00::5]:www#comment',
  'ProxyJump none\nProxyCommand nc %h %p',
  'Match host=n1 user = root,*\nPort 23',
  'Match !final\nPort 23',
  'CanonicalizeHostname yes\nHost n1\nHostName 127.0.0.1\nHost 127.0.0.1\nPort 23',
  'HostName 127.1',
  'HostName FD00:0:0::05',
  'HostKeyAlias AB\nUserKnownHostsFile ~daemon/%k',
])('%j is read as ssh -G reads it', (config) => {
  const home = homeWith(config)
  const lines = execFileSync('ssh', ['-GT', '-F', join(home, '.ssh/config'), 'n1'], { encoding: 'utf8' }).split('\n')
  const all = (name) => lines.filter((line) => line.startsWith(`${name} `)).map((line) => line.slice(name.length + 1))
  expect(new SshConfig(home).resolve({ host: 'n1' })).toMatchObject({
    host: all('hostname')[0],
    port: Number(all('port')[0]),
    identityFiles: all('identityfile').map((path) => path.replace(/^~/, home)),
    proxyJump: all('proxyjump')[0],
    proxyCommand: all('proxycommand')[0],
    ...(config.includes('KnownHosts') && { userKnownHosts: all('userknownhostsfile') }),
  })
})

test('a jump host may be a URI with an escaped user', () => {
  expect(parseJump('ssh://me%40corp@gate:23/')).toEqual({ user: 'me@corp', host: 'gate', port: 23 })
})

test("the system's ssh may have a known_hosts with a space in its name", async () => {
  const home = homeWith('UserKnownHostsFile "/my hosts" /other')
  const { userKnownHosts } = await resolveWithSsh(['-F', join(home, '.ssh/config'), 'n1'], 60_000)
  expect(userKnownHosts).toEqual(['/my hosts', '/other'])
})

test.each([
  ['Match exec true host n1\nHostName a', ['Match exec']],
  ['Match exec true host n2\nHostName a', []],
  ['HostName a\nMatch exec true\nHostName b\nCompression yes', []],
  ['BindAddress 127.0.0.1', ['BindAddress']],
])('in %j, the built-in client passes over %j', (config, skipped) => {
  expect(new SshConfig(homeWith(config)).resolve({ host: 'n1' }).skipped).toEqual(skipped)
})

test('a login that fails after a skipped Match exec points to --via openssh', async () => {
  const { box, node, certlet, line } = await cluster()
  await node.sshdDown()
  const config = `Match exec true\nProxyJump gate\nHost *\nHostName 127.0.0.1\nPort ${node.sshPort}\n`
  writeFileSync(join(box.home, '.ssh/config'), config)
  expect((await certlet.json(line(node))).nodes[0].error).toMatchObject({
    code: 'unreachable',
    message: expect.stringContaining('Match exec'),
    hint: expect.stringContaining('--via openssh'),
  })
})
