import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { entry, initialised, scratch } from '../../support/cli.js'
import { host } from '../hosts.js'

const templates = new URL('../../../templates', import.meta.url).pathname

test("the metrics unit's command writes what Prometheus accepts, and the sample alerts fire on it", async () => {
  const [certlet, dir, good, bad] = [await initialised(), scratch(), host(46), host(47)]
  await certlet.ok('node import -', {}, { input: `${good.name}\n${bad.name}\n` })
  await certlet.ok(`certs rotate ${good.name}`)

  // The unit's own command line, as systemd would hand it to the shell.
  const unit = readFileSync(`${templates}/systemd/certlet-metrics.service`, 'utf8')
  const script = /^ExecStart=\/bin\/sh -c '(.*)'$/m.exec(unit)[1].replaceAll('$$', '$')
  symlinkSync(entry, join(dir, 'certlet'))
  const METRICS = join(dir, 'certlet.prom')
  await execa('sh', ['-c', script], { env: { METRICS, CERTLET_DIR: certlet.dir, PATH: `${dir}:${process.env.PATH}` } })
  const metrics = readFileSync(METRICS, 'utf8')
  await execa('promtool', ['check', 'metrics'], { input: metrics })
  const expiry = Date.parse((await good.served()).validTo) / 1000
  expect(metrics).toContain(`certlet_certificate_expiry_timestamp_seconds{node="n46"} ${expiry}\n`)

  const samples = metrics.split('\n').filter((line) => line.startsWith('certlet_'))
  const series = samples.map((line) => line.split(' ')).map(([name, value]) => ({ series: name, values: `${value}x5` }))
  const firing =
    'ALERTS{alertname="KubeletCertificateRejected", alertstate="firing", node="n47", severity="critical", status="untrusted"}'
  const check = { expr: 'ALERTS{alertstate="firing"}', eval_time: '2m', exp_samples: [{ labels: firing, value: 1 }] }
  const suite = {
    rule_files: [`${templates}/prometheus/alerts.yaml`],
    tests: [{ interval: '1m', input_series: series, promql_expr_test: [check] }],
  }
  writeFileSync(join(dir, 'suite.json'), JSON.stringify(suite))
  expect((await execa('promtool', ['test', 'rules', join(dir, 'suite.json')])).stdout).toContain('SUCCESS')
})

test('systemd accepts the units', async () => {
  const units = readdirSync(`${templates}/systemd`).map((name) => `${templates}/systemd/${name}`)
  const { stderr } = await execa('systemd-analyze', ['verify', '--man=no', ...units])
  expect([units.length, stderr.includes('certlet')]).toEqual([7, false])
})
