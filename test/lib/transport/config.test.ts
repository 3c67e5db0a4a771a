import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { SshConfig } from '../../../src/lib/transport/ssh/config.js'
import { parseJump, routeTo } from '../../../src/lib/transport/ssh/route.js'
import { scratch } from '../../support/cli.js'

function home(files, dir = scratch()) {
  for (const [name, text] of Object.entries(files)) {
    const path = join(dir, '.ssh', name)
    mkdirSync(dirname(path), { recursive: true })
    writeFileSync(path, text, { mode: 0o600 })
  }
  return dir
}

const dir = scratch()
home(
  {
    config: `# a comment with an odd " quote
Include ${dir}/.ssh/conf.d/*.conf
Host web? !web9 # trailing
  hostname=%h.Example.COM
  USER "deploy"
  IdentityFile "/keys/with space"
  Include ${dir}/.ssh/nested
  IdentitiesOnly yes
Host db db2
\tHostName = 10.0.0.5
  ProxyJump a@jump:2200,other
  ProxyCommand nc %h %p
  HostKeyAlias database
Host piped
  ProxyCommand sh -c 'nc "%h" %p'
  ProxyJump jump
Match host 10.0.0.* !originalhost db2
  Port 2022
Match user deploy
  Port 2023
Match final host web2.example.com
  HostKeyAlias last
Host *
  User fallback
  IdentityFile /keys/all
  UserKnownHostsFile /known/%h_%p_%r_%n /known/%%
`,
    'conf.d/b.conf': 'Host first\n Port 2\n User b\n',
    'conf.d/a.conf': 'Host first\n Port 1\n',
    'conf.d/.hidden.conf': 'Port 3\n',
    nested: 'IdentityFile /keys/nested\nHost web1 db\n Port 2201\n',
  },
  dir,
)

test.each(['web1', 'web2', 'web9', 'WEB1', 'db', 'db2', 'piped', 'first', 'unlisted'])(
  '%s is as ssh -G has it',
  (host) => {
    const lines = execFileSync('ssh', ['-GT', '-F', join(dir, '.ssh/config'), host], { encoding: 'utf8' }).split('\n')
    const all = (name) => lines.filter((line) => line.startsWith(`${name} `)).map((line) => line.slice(name.length + 1))
    expect(new SshConfig(dir).resolve({ host })).toMatchObject({
      host: all('hostname')[0],
      user: all('user')[0],
      port: Number(all('port')[0]),
      identityFiles: all('identityfile'),
      identitiesOnly: all('identitiesonly')[0] === 'yes',
      hostKeyAlias: all('hostkeyalias')[0],
      proxyJump: all('proxyjump')[0],
      proxyCommand: all('proxycommand')[0],
      userKnownHosts: all('userknownhostsfile')[0].split(' '),
    })
  },
)

test('flags win over the file, and its paths start from HOME', () => {
  const dir = home({
    config: '\ufeffInclude more\r\nUser file\r\nPort 1\r\n',
    more: 'IdentityFile ~/%r@%h\nIdentityAgent %d/agent\nStrictHostKeyChecking accept-new',
  })
  expect(new SshConfig(dir).resolve({ host: 'n1', user: 'flag', port: 2 })).toMatchObject({
    user: 'flag',
    port: 2,
    identityFiles: [`${dir}/flag@n1`],
    agent: `${dir}/agent`,
    acceptsNewKeys: true,
  })
})

test('Match exec is never run, and its block never applies', () => {
  const ran = join(scratch(), 'ran')
  const config = new SshConfig(home({ config: `Match exec "touch ${ran}"\n Port 1\nMatch !exec false\n Port 2\n` }))
  expect(config.resolve({ host: 'n1' }).port).toBe(22)
  expect(existsSync(ran)).toBe(false)
})

test.each([
  ['Host a\nUser "open\n', /line 2 of .*config/],
  ['\n\nHostName\n', /line 3 of .*config/],
  ['Include config\n', /circle/],
  ['Port 70000\n', /"70000" is not a valid port/],
  ['ProxyJump jump\n', /more than 8 jumps/],
  ['ProxyCommand nc %h %p\n', /has a ProxyCommand/],
])('refuses %j', async (config, message) => {
  await expect(async () => routeTo({ target: 'n1' }, new SshConfig(home({ config })))).rejects.toThrow(message)
})

test('a chain of jumps is followed, and a bastion takes its place', async () => {
  const config = new SshConfig(
    home({ config: 'Host n1\n ProxyJump b,u@c:2\nHost b\n ProxyJump a\nHost ?\n User cfg\n' }),
  )
  const hops = (route) => (route ? [...hops(route.jump), `${route.settings.user}@${route.settings.host}`] : [])
  const way = async (fields) => hops(await routeTo({ target: 'n1', user: 'ops', ...fields }, config))
  expect(await way({})).toEqual(['cfg@a', 'cfg@b', 'u@c', 'ops@n1'])
  expect(await way({ bastion: 'gate' })).toEqual(['ops@gate', 'ops@n1'])
  expect(await way({ bastion: 'me@gate', bastionUser: 'flag' })).toEqual(['flag@gate', 'ops@n1'])
})

test.each([
  ['gate', { host: 'gate' }],
  ['me@corp@gate:2222', { user: 'me@corp', host: 'gate', port: 2222 }],
  ['ssh://me@[fd00::5]:2222', { user: 'me', host: 'fd00::5', port: 2222 }],
  ['fd00::5', { host: 'fd00::5' }],
])('reads the jump host %s', (text, expected) => {
  expect(parseJump(text)).toEqual(expected)
})

test.each(['', '-oProxyCommand=id', '@gate', 'gate:', 'gate:ssh', 'a b', '$(id)'])(
  'refuses the jump host %j',
  (text) => {
    expect(() => parseJump(text)).toThrow(/is no/)
  },
)
