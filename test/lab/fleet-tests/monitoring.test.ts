import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { clusterStatusMetrics } from '../../../src/features/cluster-certs/status/metrics.js'
import { DAY } from '../../../src/lib/duration.js'
import { row, statusOf } from '../../features/cluster-certs/status/rows.js'
import { entry, initialised, scratch } from '../../support/cli.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { host } from '../hosts.js'

const templates = new URL('../../../templates', import.meta.url).pathname

/** Runs the metrics unit's own command line for `certlet TOPIC status`, as systemd would hand it to the shell. */
async function runMetricsUnit(topic, env) {
  const dir = scratch()
  const unit = readFileSync(`${templates}/systemd/certlet-metrics.service`, 'utf8')
  const script = new RegExp(`^ExecStart=-?/bin/sh -c '(certlet ${topic} .*)'$`, 'm').exec(unit)[1].replaceAll('$$', '$')
  symlinkSync(entry, join(dir, 'certlet'))
  const files = { METRICS: join(dir, 'certs.prom'), CLUSTER_METRICS: join(dir, 'cluster.prom') }
  await execa('sh', ['-c', script], { env: { ...files, ...env, PATH: `${dir}:${process.env.PATH}` } })
  return readFileSync(join(dir, `${topic}.prom`), 'utf8')
}

/** The alerts that fire once these metrics have stood for so many hours. Prometheus's clock starts at 0. */
async function expectAlerts(metrics, hours, firing, pattern) {
  await execa('promtool', ['check', 'metrics'], { input: `${metrics.trimEnd()}\n` })
  const series = [...metrics.matchAll(/^(certlet_.*) (\d+)$/gm)].map(([, name, value]) => {
    const start = name.includes('timestamp') ? value - Math.floor(Date.now() / 1000) : value
    return { series: name, values: `${start}+${name.includes('last_check') ? 120 : 0}x${hours * 30}` }
  })
  const expr = `count by (alertname, node, severity) (ALERTS{alertstate="firing", alertname=~"${pattern}"})`
  const samples = firing.map(([alert, severity, node = '']) => ({
    labels: `{alertname="${alert}", severity="${severity}", node="${node}"}`.replace(', node=""', ''),
    value: 1,
  }))
  const check = { expr, eval_time: `${hours}h`, exp_samples: samples }
  const suite = {
    rule_files: [`${templates}/prometheus/alerts.yaml`],
    evaluation_interval: '2m',
    tests: [{ interval: '2m', input_series: series, promql_expr_test: [check] }],
  }
  const file = join(scratch(), 'suite.json')
  writeFileSync(file, JSON.stringify(suite))
  expect((await execa('promtool', ['test', 'rules', file])).stdout).toContain('SUCCESS')
}

const CLUSTER_ALERTS = 'Cluster.*'

test("the metrics unit's command writes what Prometheus accepts, and the sample alerts fire on it", async () => {
  const [certlet, good, bad] = [await initialised(), host(46), host(47)]
  await certlet.ok('node import -', {}, { input: `${good.name}\n${bad.name}\n` })
  await certlet.ok(`certs rotate ${good.name}`)
  const metrics = await runMetricsUnit('certs', { CERTLET_DIR: certlet.dir })
  const expiry = Date.parse((await good.served()).validTo) / 1000
  expect(metrics).toContain(`certlet_certificate_expiry_timestamp_seconds{node="n46"} ${expiry}\n`)
  const firing = [
    ['KubeletCertificateRejected', 'critical', 'n47'],
    ['ClusterStatusIsOld', 'warning'],
  ]
  await expectAlerts(metrics, 1, firing, '.*')
})

test("the unit's second command writes the cluster's metrics, on which an expired control plane alerts", async () => {
  const { box, cp, certlet, expire } = await kubeadmCluster()
  await certlet.ok('pki init')
  await certlet.ok(`node bootstrap ${cp.name} --role control-plane --kubelet-port ${cp.kubeletPort}`)
  const env = { CERTLET_DIR: certlet.dir, HOME: box.home }
  await expectAlerts(await runMetricsUnit('cluster', env), 27, [], CLUSTER_ALERTS)
  await expire()
  const firing = [
    ['ClusterCertificateExpiresSoon', 'critical', cp.name],
    ['ClusterCheckIncomplete', 'warning'],
  ]
  await expectAlerts(await runMetricsUnit('cluster', env), 3, firing, CLUSTER_ALERTS)
})

test('each cluster alert fires for its own cause, and for nothing that is as it should be', async () => {
  const rows = [
    row('due', 'apiserver', 100, { status: 'expiring' }),
    row('stale', 'apiserver', 300, { status: 'stale', inUse: { notAfter: new Date(Date.now() + 3 * DAY) } }),
    row('unrestarted', 'scheduler.conf', 365, { status: 'stale' }),
    row('broken', 'odd"\\\nname', 300, { status: 'key-mismatch' }),
    row('ca', 'ca', 200, { kind: 'ca', status: 'expiring' }),
    row('', 'kubeconfig', -1, { kind: 'kubeconfig' }),
    row('short-lived', 'kubelet.conf', 2),
    row('self-signed', 'kubelet-serving', -9, { kind: 'kubelet-serving' }),
  ]
  const metrics = await clusterStatusMetrics(statusOf(rows, { unseen: [{ name: 'w', reason: 'windows' }] }))
  const firing = [
    ['ClusterCertificateDue', 'warning', 'due'],
    ['ClusterCertificateDue', 'warning', 'stale'],
    ['ClusterCertificateExpiresSoon', 'critical', 'stale'],
    ['ClusterCertificateExpiresSoon', 'critical'],
    ['ClusterCertificateBroken', 'critical', 'broken'],
    ['ClusterCertificateBroken', 'critical', 'unrestarted'],
    ['ClusterCertificateDue', 'warning', 'unrestarted'],
    ['ClusterCaExpiresSoon', 'warning', 'ca'],
  ]
  await expectAlerts(metrics, 27, firing, CLUSTER_ALERTS)
})

test("each of the renewer's alerts fires for its own cause, and none beside a renewer that is well", async () => {
  const gauge = (name, value) =>
    `# HELP certlet_renewer_${name} A gauge.\n# TYPE certlet_renewer_${name} gauge\ncertlet_renewer_${name} ${value}`
  const scraped = async (rows, leader, failures) =>
    [gauge('leader', leader), gauge('consecutive_failures', failures), await clusterStatusMetrics(statusOf(rows))].join(
      '\n',
    )
  const serving = { kind: 'kubelet-serving' }
  const well = [row('cp', 'apiserver', 300), row('w', 'kubelet-serving', 2, serving)]
  await expectAlerts(await scraped(well, 1, 2), 4, [], '.*')
  await expectAlerts(await scraped(well, 0, 0), 1, [['RenewerStopped', 'critical']], '.*')
  const unwell = [
    row('cp', 'apiserver-loopback', 100, { kind: 'loopback', status: 'expiring' }),
    row('w', 'kubelet-serving', 20, { ...serving, status: 'expiring' }),
  ]
  const firing = [
    ['RenewerFailing', 'warning'],
    ['ApiServerNeedsRestart', 'warning', 'cp'],
    ['KubeletCertificateNotRenewed', 'critical', 'w'],
  ]
  await expectAlerts(await scraped(unwell, 1, 3), 1, firing, '.*')
})

test('systemd accepts the units', async () => {
  const units = readdirSync(`${templates}/systemd`).map((name) => `${templates}/systemd/${name}`)
  const { stderr } = await execa('systemd-analyze', ['verify', '--man=no', ...units])
  expect([units.length, stderr.includes('certlet')]).toEqual([7, false])
})
