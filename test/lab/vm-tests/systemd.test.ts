import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { verifiedCertificate } from '../../support/https.js'
import { opensslVerify } from '../../support/openssl.js'
import { startSquid } from '../egress.js'
import { host } from '../hosts.js'
import {
  copyFolder,
  journal,
  onOtherCertificate,
  PATIENCE_MS,
  property,
  reboot,
  runByTimer,
  serialOf,
  until,
  vm,
  withoutRandomDelays,
  write,
} from './machine.js'

// One machine through its life, in order. An emulated kubelet can take longer to start than the default --timeout.
const SLOW = `--timeout ${PATIENCE_MS}ms`
const [other, gate] = [host(1), host(2)]
const certlet = cli({ env: { CERTLET_SETTLE: undefined } })
const outcomes = ({ nodes }) => nodes.map(({ outcome }) => outcome)
const status = async () => (await certlet.json(`certs status vm ${SLOW}`)).nodes[0].status
const isTrusted = async () =>
  opensslVerify((await vm.served()).toString(), certlet.read('pki/kubelet-ca.crt'), { name: vm.address })

beforeAll(async () => {
  // The default of some distributions: what a login started ends with it.
  await write('/etc/systemd/logind.conf.d/lab.conf', '[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0')
  // What ignores the first signal would otherwise be killed only after 90 seconds.
  await write('/etc/systemd/system/session-.scope.d/lab.conf', '[Scope]\nTimeoutStopSec=1')
  await Promise.all([vm.sh('systemctl daemon-reload; systemctl restart systemd-logind'), certlet.ok('pki init')])
})

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await journal())
})

test('the main job: bootstrap, status, rotate and roll back', async () => {
  await certlet.ok(`node bootstrap vm --user ops ${SLOW}`)
  const first = await serialOf(vm)
  expect([await isTrusted(), await status()]).toEqual(['OK', 'ok'])

  expect(outcomes(await certlet.ok(`certs rotate ${SLOW}`))).toEqual(['rotated'])
  expect(await serialOf(vm)).not.toBe(first)
  expect(await isTrusted()).toBe('OK')

  await certlet.ok(`certs rollback vm ${SLOW}`)
  expect([await serialOf(vm), await property('kubelet', 'NRestarts')]).toEqual([first, '0'])
})

test('a kubelet that dies some seconds after each start is given back its certificate', async () => {
  const before = await serialOf(vm)
  const dieSoon = '(until ss -Hltn sport = :10250 | grep -q .; do sleep 1; done; sleep 6; kill -9 $MAINPID) &'
  onTestFinished(await onOtherCertificate('ExecStartPost', dieSoon))
  const report = await certlet.json(`certs rotate ${SLOW}`)
  expect([report.exitCode, outcomes(report)], report.stderr).toEqual([1, ['rolled-back']])
  expect([await serialOf(vm), await status()]).toEqual([before, 'ok'])
})

describe('with the operator gone and the login ended by logind, the node undoes', () => {
  /** Rotates, and is killed once `hasBegun`. Only then does the kubelet get the cue to fail. */
  async function expectUndone(hasBegun: (before: string) => unknown) {
    const before = await serialOf(vm)
    await vm.sh('rm -f /run/cue')
    const running = certlet.run(`certs rotate --settle ${PATIENCE_MS}ms ${SLOW}`)
    await until(() => hasBegun(before), 'the change to begin')
    running.kill('SIGKILL')
    await until(async () => !/ ops /.test(await vm.sh('loginctl list-sessions')), 'logind to end the login')
    await vm.sh('touch /run/cue')
    await until(async () => (await serialOf(vm)) === before, 'the earlier certificate')
    await until(async () => !(await vm.sh('systemctl list-units --all -q "certlet-*.scope"')), 'the script to end')
    expect(await status()).toBe('ok')
  }
  const AWAIT_CUE = 'until [ -e /run/cue ]; do sleep 1; done'

  test('a restart that fails', async () => {
    onTestFinished(await onOtherCertificate('ExecStartPre', `touch /run/starting; ${AWAIT_CUE}; exit 1`))
    await expectUndone(() => vm.sh('ls /run/starting'))
  })

  test('a crash loop that begins later', async () => {
    onTestFinished(await onOtherCertificate('ExecStartPost', `(${AWAIT_CUE}; kill -9 $MAINPID) &`))
    // The script that restarts holds the lock until it has seen the kubelet back.
    const hasRestarted = async (before) => ![before, undefined].includes(await serialOf(vm))
    await expectUndone(
      async (before) => (await hasRestarted(before)) && vm.sh('test ! -L /var/lib/kubelet/pki/certlet/lock; echo free'),
    )
  })
})

test('a kubelet that someone has stopped is reported, and left stopped', async () => {
  await vm.sh('systemctl stop kubelet')
  const report = await certlet.json(`certs rotate --if-needed ${SLOW}`)
  expect([report.exitCode, await property('kubelet', 'ActiveState')], report.stderr).toEqual([1, 'inactive'])
  await vm.sh('systemctl start kubelet')
  await until(vm.served, 'the kubelet')
})

test('proxy apply gives containerd and the kubelet a login that Squid accepts', async () => {
  const password = `a@b:c%41 $HOME "x" \\n'#`
  const squid = await startSquid(gate, { user: 'nodes', password })
  onTestFinished(squid.stop)
  await certlet.ok(`proxy set --https-proxy ${squid.url} --username nodes --password-stdin`, {}, { input: password })
  const report = await certlet.ok(`proxy apply --check-host ${other.address}:10250 ${SLOW}`)
  expect(report.nodes).toMatchObject([{ outcome: 'changed', restarted: ['containerd', 'kubelet'] }])
  for (const unit of ['containerd', 'kubelet']) {
    const variable = await vm.sh(`grep -z ^HTTPS_PROXY= /proc/${await property(unit, 'MainPID')}/environ | tr -d '\\0'`)
    const curl = ['curl', '-sko/dev/null', '-m60', '-w%{http_connect}', `https://${other.address}:10250/`]
    expect((await execa('env', [variable, ...curl], { reject: false })).stdout).toBe('200')
  }
  await certlet.ok(`proxy show ${SLOW}`)
})

describe('the shipped units', () => {
  const UNITS = fileURLToPath(new URL('../../../templates/systemd', import.meta.url))
  const [FOLDER, METRICS] = ['/var/lib/certlet', '/var/lib/prometheus/node-exporter']
  const folder = cli()

  beforeAll(async () => {
    await folder.ok('pki init')
    await folder.ok(`node bootstrap ${other.name}`)
    await folder.ok(`node edit ${other.name} --extra-sans added.example`)
    await copyFolder(folder.dir, FOLDER)
    await copyFolder(UNITS, '/run/shipped')
    await withoutRandomDelays()
    // "agent enroll" installs the agent's own.
    await vm.sh(`cd /run/shipped; cp certlet-enrollment.* certlet-metrics.* certlet-rotate.* /etc/systemd/system/
      mkdir -p ${METRICS}; systemctl daemon-reload`)
  })

  test('the metrics timer reports a node that is not ok, and the rotation timer mends it', async () => {
    expect(await runByTimer('certlet-metrics')).toBe('success')
    expect(await vm.sh(`cat ${METRICS}/certlet.prom`)).toContain(`{node="${other.name}",status="san-drift"} 1`)
    expect(await runByTimer('certlet-rotate')).toBe('success')
    expect((await other.served()).subjectAltName).toContain('DNS:added.example')
  })

  test('a node enrolls with the service, and its timer renews it', async () => {
    await vm.sh(`systemctl enable --now certlet-enrollment; cd ${FOLDER}
      certlet token create vm | certlet agent enroll --server https://vm:8443 --ca-file pki/kubelet-ca.crt \
        --token-file - --replace-ca ${SLOW}`)
    const enrolled = await serialOf(vm)
    expect(await property('certlet-agent.timer', 'ActiveState')).toBe('active')

    await vm.sh(`cd ${FOLDER}; certlet node edit vm --extra-sans renewed.example`)
    expect(await runByTimer('certlet-agent')).toBe('success')
    const renewed = await vm.served()
    expect(renewed.serialNumber).not.toBe(enrolled)
    expect(opensslVerify(renewed.toString(), folder.read('pki/kubelet-ca.crt'), { name: 'renewed.example' })).toBe('OK')

    await vm.sh('systemctl stop certlet-enrollment')
    const stopped = await vm.sh('systemctl show certlet-enrollment -p NRestarts -p ExecMainStatus -p Result')
    expect(stopped.split('\n').sort()).toEqual(['ExecMainStatus=0', 'NRestarts=0', 'Result=success'])
  })

  test('the certificate, the proxy, the service and the timer outlast a reboot', async () => {
    const before = await serialOf(vm)
    await reboot()
    expect(await until(() => serialOf(vm), 'the kubelet')).toBe(before)
    expect(await vm.sh(`cat /proc/${await property('kubelet', 'MainPID')}/environ`)).toContain('HTTPS_PROXY=')
    await until(() => verifiedCertificate('https://vm:8443', folder.read('pki/kubelet-ca.crt')), 'the service')
    expect(await property('certlet-agent.timer', 'ActiveState')).toBe('active')
  })
})
