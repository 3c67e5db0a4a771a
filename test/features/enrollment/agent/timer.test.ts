import { chownSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { StateFile } from '../../../../src/features/enrollment/agent/state.js'
import { RenewalTimer } from '../../../../src/features/enrollment/agent/timer.js'
import { readTemplate } from '../../../../src/lib/templates.js'
import { entry, snapshot } from '../../../support/cli.js'
import { startSandbox } from '../../../support/sandbox.js'
import { scene } from './scene.js'

const SERVICE = 'etc/systemd/system/certlet-agent.service'
const SHIPPED = readTemplate('systemd/certlet-agent.service')
const commandOn = (node) => /^ExecStart=(.*)/m.exec(readFileSync(join(node.root, SERVICE), 'utf8'))[1]
const runsOn = (node) => ['enabled', 'active'].every((is) => existsSync(`${node.root}/run/certlet-agent.timer.${is}`))

test('enrolling succeeds only once the timer runs', async () => {
  const { node, agent, enroll, serial } = await scene()
  const untouched = snapshot(node.pkiDir)
  node.standIn('systemctl', 'case $* in *certlet-agent*) echo "not booted with systemd" >&2; exit 1 ;; esac; real "$@"')
  for (const refused of await Promise.all([enroll(), enroll('--dry-run')])) {
    expect(refused).toMatchObject({
      exitCode: 1,
      error: { code: 'no-timer', hint: expect.stringMatching('--no-timer') },
    })
  }
  expect(snapshot(node.pkiDir)).toEqual(untouched)

  node.standIn('systemctl', '[ "$1" != start ] || exit 1; real "$@"')
  expect(await enroll()).toMatchObject({ exitCode: 1, serial: await serial(), error: { code: 'no-timer' } })
  expect([(await agent.enroll('--no-timer')).outcome, runsOn(node)]).toEqual(['skipped', false])

  node.standIn('systemctl', '[ "$1" != daemon-reload ] || exit 1; real "$@"')
  expect(await agent.enroll()).toMatchObject({ exitCode: 0, outcome: 'changed' })
  expect([runsOn(node), node.restarts]).toEqual([true, 1])
  expect(commandOn(node)).toBe(`/usr/bin/env ${process.execPath} ${entry} agent renew`)
})

describe('the unit', () => {
  /** This process as a sandbox node, with that node's systemctl. */
  async function onNode() {
    const box = await startSandbox()
    const [node] = box.nodes
    for (const name of ['CERTLET_SANDBOX_ROOT', 'PATH']) vi.stubEnv(name, node.env[name])
    onTestFinished(() => {
      vi.unstubAllEnvs()
      return box.close()
    })
    const put = (path, text = '') => {
      mkdirSync(dirname(join(node.root, path)), { recursive: true })
      writeFileSync(join(node.root, path), text)
      return join(node.root, path)
    }
    const inspect = (program, { stateDir = 'etc/certlet', force = false } = {}) =>
      RenewalTimer.inspect({ file: new StateFile(join(node.root, stateDir)), timeoutMs: 60_000, force }, [program])
    const install = async (...args) => (await inspect(...args)).install()
    return { node, put, inspect, install, unit: () => readFileSync(join(node.root, SERVICE), 'utf8') }
  }

  test('is the shipped one if systemd finds this certlet by name, and is written once', async () => {
    const { node, put, inspect, install, unit } = await onNode()
    const program = put('opt/certlet-1.0')
    symlinkSync(program, join(node.root, 'usr/bin/certlet'))
    await install(program)
    expect([unit(), runsOn(node), (await inspect(program)).plan]).toEqual([SHIPPED, true, []])
    rmSync(join(node.root, 'run/certlet-agent.timer.enabled'))
    await install(program)
    expect(runsOn(node)).toBe(true)
  })

  test("gets the program's path and --state-dir, and keeps the operator's lines", async () => {
    const { node, put, install, unit } = await onNode()
    put(SERVICE, `${SHIPPED}Nice=5\n`)
    await install(put('opt/old'))
    await install(put('opt/my certlet'), { stateDir: 'srv/100% $x' })
    expect(commandOn(node)).toBe(
      `/usr/bin/env "${node.root}/opt/my certlet" agent renew --state-dir "${node.root}/srv/100%% $$x"`,
    )
    expect(unit()).toContain('Nice=5')
  })

  test("keeps a command of the operator's", async () => {
    const { node, put, install, unit } = await onNode()
    const own = SHIPPED.replace('agent renew', 'agent renew --no-restart')
    put(SERVICE, own)
    await install(put('tmp/certlet'))
    expect([unit(), runsOn(node)]).toEqual([own, true])
  })

  test('runs no program that will vanish', async () => {
    const { put, inspect } = await onNode()
    for (const path of ['tmp/certlet', 'root/.npm/_npx/1/certlet']) {
      await expect(inspect(put(path))).rejects.toThrow('temporary folder')
    }
  })

  test.runIf(process.getuid() === 0)('runs no program that another user can replace', async () => {
    const { put, inspect } = await onNode()
    const program = put('home/ops/certlet')
    chownSync(dirname(program), 1000, 1000)
    await expect(inspect(program)).rejects.toThrow('a user other than root')
  })

  test('is not reloaded beside GPUs without --force', async () => {
    const { node, put, inspect, install } = await onNode()
    put('dev/nvidiactl')
    await install(put('opt/old'))
    await expect(inspect(put('opt/new'))).rejects.toThrow('GPUs')
    await install(put('opt/new'), { force: true })
    expect(commandOn(node)).toContain('opt/new')
  })
})
