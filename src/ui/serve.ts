import { collectDefaultMetrics, Registry } from 'prom-client'
import { pinOf } from '../agent/trust.js'
import { holdServiceLock } from '../cluster/lock-service.js'
import { SECOND } from '../duration.js'
import { asCertletError } from '../errors.js'
import { givenCertificate } from '../server/given-certificate.js'
import { LIMITS } from '../server/limits.js'
import { LiveFolder } from '../server/live-folder.js'
import { boundedLog, errorFields, jsonLog, type Log } from '../server/log.js'
import { tokenFileAuthorizer } from '../server/metrics-token.js'
import { OwnCertificate } from '../server/own-certificate.js'
import type { Route } from '../server/route.js'
import { startService, urlOf } from '../server/service.js'
import type { Report } from './command.js'
import { terminalPrompter } from './prompt.js'
import { parseListen, rateOf, type ServeFlags, serviceNames } from './serve-flags.js'

/** What one `serve` command adds to the rest. */
export interface Application {
  /** The word after "serve". */
  name: string
  /** The URI name in its certificate. */
  identity: string
  open(parts: { live: LiveFolder; log: Log; metrics: Registry }): Promise<{
    routes: Record<string, Route>
    describe(): object
  }>
}

const SIGNALS = ['SIGTERM', 'SIGINT'] as const

/** Runs a service on a cluster folder until it is told to stop. */
export async function serve(flags: ServeFlags, { name, identity, open }: Application): Promise<Report> {
  const { 'tls-cert': tlsCert, 'tls-key': tlsKey, 'metrics-token-file': tokenFile, 'ca-key-file': caKeyFile } = flags
  const listen = parseListen(flags.listen)
  const given = tlsCert !== undefined && tlsKey !== undefined ? givenCertificate(tlsCert, tlsKey) : undefined
  const names = given ? [] : serviceNames(listen, flags.san)
  const limits = limitsFor(rateOf(flags))
  const { log, begin, flush } = serviceLog(flags.json ? process.stderr : process.stdout)
  const authorize = tokenFileAuthorizer(tokenFile, log)
  const live = await LiveFolder.open(flags.dir, { caKeyFile, prompter: terminalPrompter((ask) => ask()) })
  process.once('exit', await holdServiceLock(live.dir, name))

  const metrics = new Registry()
  collectDefaultMetrics({ register: metrics, eventLoopMonitoringPrecision: 100 })
  const { routes, describe } = await open({ live, log, metrics })
  const own = new OwnCertificate(live, { name: `certlet ${name}`, identity, names }, log)
  const pins = (await live.current()).bundle.map(pinOf)
  const service = await startService({
    listen,
    certificate: given ?? (() => own.current()),
    routes,
    ready: readiness(live, log),
    metrics,
    config: () => ({ dir: live.dir, listen, names, tlsCert, metricsToken: tokenFile, [name]: describe() }),
    authorize,
    log,
    limits,
  })
  const stop = nextSignal()
  const url = urlOf({ host: names.find((each) => !each.startsWith('*')) ?? listen.host, port: service.port })
  begin({ url, pins, names, pid: process.pid })
  log('info', 'stopping', { signal: await stop })
  await service.close()
  flush()
  log('info', 'stopped')
  // An abandoned request may still wait for Vault or Kubernetes.
  setTimeout(() => process.exit(), SECOND).unref()
  return { json: { url, pins }, text: '' }
}

/** An address that is allowed more requests stands for more nodes, and so may hold more connections too. */
function limitsFor(ratePerSource: number): { ratePerSource: number; connectionsPerSource: number } {
  const scaled = Math.round(LIMITS.connectionsPerSource * Math.max(1, ratePerSource / LIMITS.ratePerSource))
  return { ratePerSource, connectionsPerSource: Math.min(scaled, LIMITS.connections) }
}

/** Lines wait for `begin`, so that "listening" is the first. */
function serviceLog(stream: NodeJS.WriteStream): { log: Log; begin(fields: object): void; flush(): void } {
  const write = (line: string) => stream.write(line)
  let early: string[] | undefined = []
  return {
    ...boundedLog(jsonLog((line) => (early ? early.push(line) : write(line)))),
    begin(fields) {
      jsonLog(write)('info', 'listening', { ...fields })
      early?.forEach(write)
      early = undefined
    },
  }
}

/** The cause goes to the log, once. Callers are told only its code. */
function readiness(live: LiveFolder, log: Log): () => Promise<string | undefined> {
  let last: string | undefined
  return async () => {
    try {
      await live.current()
      if (last !== undefined) log('info', 'ready')
      last = undefined
      return undefined
    } catch (error) {
      const { code, message } = asCertletError(error)
      if (message !== last) log('error', 'not-ready', errorFields(error))
      last = message
      return `the cluster folder cannot sign (${code})`
    }
  }
}

/** The handlers stay: a supervisor may signal both a process and its group, and the stop has a limit of its own. */
function nextSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const signal of SIGNALS) process.on(signal, resolve)
  })
}
