import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { spawnDetached } from '../../../src/lib/transport/child.js'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { PromptClock } from '../../../src/lib/transport/prompt-clock.js'
import { rootShell, SudoPassword } from '../../../src/lib/transport/root-shell.js'
import { scratch } from '../../support/cli.js'

const LONG = 60_000
afterEach(() => vi.unstubAllEnvs())

/** A shell on this machine, whose `sudo` is the given script. */
function shellWith(sudoScript, password = new SudoPassword(undefined)) {
  const dir = scratch()
  writeFileSync(join(dir, 'sudo'), `#!/bin/sh\n${sudoScript}\n`, { mode: 0o755 })
  const lines = []
  const start = async (line) => {
    lines.push(line)
    return spawnDetached('sh', ['-c', line], { PATH: `${dir}:${process.env.PATH}` })
  }
  return { lines, shell: { run: rootShell(start, 'ops', sudoScript ? password : undefined) } }
}

const NEEDS_PASSWORD = `[ "$1" != -n ] || { echo 'sudo: Ein Passwort ist notwendig' >&2; exit 1; }; prompt=$3; shift 3`
const ASKS = `${NEEDS_PASSWORD}
while printf %s "$prompt" >&2; read -r typed; do [ "$typed" != 'open sesame' ] || exec "$@"; done; exit 1`

test('a script is one short command, and cannot eat its own text', async () => {
  const { shell, lines } = shellWith('shift; exec "$@"')
  const result = await shell.run('cat\ncat <<EOF\né }\nEOF\necho err >&2; exit 7 # last', LONG)
  expect(result).toEqual({ exitCode: 7, stdout: 'é }\n', stderr: 'err\n' })
  expect(lines).toEqual(['sudo -n sh -s'])
})

test('a script that is cut short runs nothing', async () => {
  const ran = join(scratch(), 'ran')
  const { shell } = shellWith('shift; head -n 3 | "$@"')
  await expect(shell.run(`touch ${ran}\n:\n:\n:`, LONG)).rejects.toMatchObject({ code: 'no-shell' })
  expect(existsSync(ran)).toBe(false)
})

test('a password is asked for once, and costs a node one extra command', async () => {
  const secret = vi.fn(async () => 'open sesame')
  const password = new SudoPassword({ secret })
  for (const { shell, lines } of [shellWith(ASKS, password), shellWith(ASKS, password)]) {
    for (const _ of [1, 2])
      expect(await shell.run('echo hi', LONG)).toEqual({ exitCode: 0, stdout: 'hi\n', stderr: '' })
    expect(lines).toHaveLength(3)
  }
  expect(secret).toHaveBeenCalledOnce()
})

test('a password is neither sent nor inherited if sudo does not ask after all', async () => {
  vi.stubEnv('CERTLET_SUDO_PASSWORD', 'open sesame')
  const input = join(scratch(), 'input')
  const { shell } = shellWith(`${NEEDS_PASSWORD}; tee ${input} | "$@"`)
  expect((await shell.run('env', LONG)).stdout).not.toContain('sesame')
  expect(readFileSync(input, 'utf8')).not.toContain('sesame')
})

test('a wrong password is tried on three nodes at most', async () => {
  vi.stubEnv('CERTLET_SUDO_PASSWORD', 'wrong')
  const password = new SudoPassword(undefined)
  const nodes = [1, 2, 3, 4].map(() => shellWith(ASKS, password))
  for (const { shell } of nodes)
    await expect(shell.run(':', LONG)).rejects.toMatchObject({ code: 'sudo-password-wrong' })
  expect(nodes.map(({ lines }) => lines.length)).toEqual([2, 2, 2, 1])
})

test.each([
  ['sudo: a password is required', 'sudo-password-needed'],
  ['sh: 1: sudo: not found', 'no-sudo'],
  ['sudo: Command not found.', 'no-sudo'],
  ['fish: Unknown command: sudo', 'no-sudo'],
  ['sudo: sorry, you must have a tty to run sudo', 'sudo-needs-tty'],
  ['ops is not in the sudoers file.', 'sudo-denied'],
  ['This account is currently not available.', 'no-shell'],
])('"%s" is the error %s', async (said, code) => {
  const run = shellWith(`echo '${said}' >&2; exit 1`).shell.run(':', LONG)
  await expect(run).rejects.toMatchObject({ code, message: expect.stringContaining(said) })
})

test('endless output and silence both end in an error', async () => {
  const { shell } = shellWith('')
  await expect(shell.run('yes', LONG)).rejects.toMatchObject({ code: 'output-too-large' })
  await expect(shell.run('while echo; do sleep 1; done', 50)).rejects.toMatchObject({ code: 'timeout' })
})

test('the local transport is pinned to this machine', async () => {
  const connector = createConnector({ timeoutMs: LONG, acceptNewHostKey: false, readOnly: false })
  const endpoint = { via: 'local', target: 'n1', sudo: false }
  const { identity } = await connector.connect(endpoint, undefined)
  expect((await (await connector.connect(endpoint, identity)).run('echo hi', LONG)).stdout).toBe('hi\n')
  await expect(connector.connect(endpoint, 'machine 0 elsewhere')).rejects.toMatchObject({ code: 'other-machine' })
  await connector.close()
})

test('time at a prompt does not count against a timeout', async () => {
  const questions = new PromptClock({ secret: () => new Promise((resolve) => setTimeout(resolve, 200, 'typed')) })
  const late = () => new Error('late')
  expect(await questions.within(questions.prompter.secret('?'), 20, late)).toBe('typed')
  await expect(questions.within(new Promise(() => {}), 20, late)).rejects.toThrow('late')
})
