import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { stripVTControlCharacters } from 'node:util'
import { expect, test } from 'vitest'
import { cli, entry, initialised, snapshot } from '../../support/cli.js'

async function withNodes() {
  const certlet = await initialised()
  const nodes = '  - {name: worker-1, target: 192.0.2.1, user: ops}\n  - {name: a-much-longer-name, role: master}\n'
  writeFileSync(join(certlet.dir, 'certlet.yaml'), `version: 1\nnodes:\n${nodes}`)
  return certlet
}

test('bad input is exit 2 with a cause and a next step, no stack trace and no change', async () => {
  const certlet = await withNodes()
  const before = snapshot(certlet.dir)
  for (const [line, said] of [
    ['certs rotat', 'Did you mean certs rotate?'],
    ['rotate', 'Did you mean certs rotate, cluster ca rotate or pki rotate?'],
    ['node list worker-1', 'node list takes no argument'],
    ['certs rotate --if-neded', 'Did you mean --if-needed?'],
    ['certs rotate wroker-1', 'Did you mean worker-1?'],
    ['certs rotate --settle 15', '"15" is not a length of time'],
    ['certs rotate --max-unavailable 0%', '--max-unavailable "0"'],
    ['node bootstrap', 'missing 1 required arg'],
    ['node bootstrap a --port 70000', '--port "70000"'],
    ['node bootstrap a --role boss', 'boss'],
    ['node bootstrap a --target=-oProxyCommand=x', '-oProxyCommand=x'],
    ['node bootstrap a -i /no/such/key', '/no/such/key'],
    ['node edit worker-1', 'no flag says what to change'],
  ]) {
    const { exitCode, stderr, error } = await certlet.json(line)
    expect([line, exitCode, stderr]).toEqual([line, 2, expect.stringContaining(said)])
    expect(Object.keys(error)).toEqual(['code', 'message', 'hint'])
    expect(stderr.split('\n')).toHaveLength(2)
  }
  expect(snapshot(certlet.dir)).toEqual(before)
})

test('a bad certlet.yaml is exit 2 with its line, and DEBUG adds the stack', async () => {
  const certlet = await initialised()
  writeFileSync(join(certlet.dir, 'certlet.yaml'), 'version: 1\nnodes:\n  - name: a\n    prot: 22\n')
  const { exitCode, stdout, stderr } = await certlet.run('node list')
  expect([exitCode, stdout]).toEqual([2, ''])
  expect(stderr).toMatch(/(line |:)4\b.*prot.*\n.*port/)
  expect(stderr).not.toContain('    at ')
  expect((await certlet.run('node list', { DEBUG: 'certlet' })).stderr).toContain('    at ')
})

test('tables are aligned, with colour or without, and NO_COLOR wins', async () => {
  const certlet = await withNodes()
  const plain = (await certlet.run('node list')).stdout
  const [header, first, second] = plain.split('\n')
  expect([first.indexOf('worker '), second.indexOf('control-plane')]).toEqual([
    header.indexOf('ROLE'),
    header.indexOf('ROLE'),
  ])
  const coloured = (await certlet.run('node list', { FORCE_COLOR: '1' })).stdout
  expect([coloured === plain, stripVTControlCharacters(coloured)]).toEqual([false, plain])
  expect((await certlet.run('node list', { FORCE_COLOR: '1', NO_COLOR: '1' })).stdout).toBe(plain)
})

test('the folder comes from --dir or CERTLET_DIR, and outside one the error says how to make it', async () => {
  const { dir } = await withNodes()
  const elsewhere = cli()
  expect((await elsewhere.ok(`node list --dir ${dir}`)).nodes).toHaveLength(2)
  expect((await elsewhere.ok('node list', { CERTLET_DIR: dir })).nodes).toHaveLength(2)
  expect(await elsewhere.json('certs status')).toMatchObject({
    exitCode: 2,
    error: { hint: expect.stringContaining('pki init') },
  })
})

test('the version, help and completion need no folder', async () => {
  const certlet = cli({ executable: entry, env: { SHELL: '/bin/bash' } })
  expect((await certlet.run('--version')).stdout).toMatch(/^certlet\/\d+\.\d+\.\d+ /)
  expect((await certlet.run('node bootstrap --help')).stdout).toMatch(/--extra-sans[\s\S]*EXAMPLES/)
  await certlet.run('autocomplete --refresh-cache')
  expect(JSON.stringify(snapshot(certlet.env.HOME))).toContain('--if-needed')
})

test.each([
  ['certs status --https-proxy=URL', 'S3cret "a\\b'],
  ['node bootstrap URL', 'S3cret@a\tb'],
  ['doctor --timeout URL', `S3cret${'x'.repeat(200)}`],
])("a proxy's URL in the wrong place does not show its password: %s", async (line, password) => {
  const words = line.split(' ').map((word) => word.replace('URL', `http://ops:${password}@proxy.example.com:3128`))
  const { exitCode, stdout, stderr } = await cli().run([...words, '--json'], { DEBUG: '*' })
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining('http://***')])
  expect(stdout + stderr).not.toMatch(/s3cret/i)
})
