import { collectDefaultMetrics, Registry } from 'prom-client'
import { SECOND } from '../../lib/duration.js'
import type { Report } from '../cli/command.js'
import { givenCertificate } from './given-certificate.js'
import { LIMITS } from './limits.js'
import { boundedLog, jsonLog, type Log } from './log.js'
import { tokenFileAuthorizer } from './metrics-token.js'
import type { Authorize, Endpoints } from './router.js'
import { parseListen, rateOf, type ServeFlags, serviceNames } from './serve-flags.js'
import { startService, urlOf } from './service.js'
import type { KeyPair } from './shown-certificate.js'

/** What one `serve` command adds to the rest. */
export interface Application {
  /** The word after "serve". */
  name: string
  /** For its certificate, where the flags give it no name. Without them that is refused. */
  localNames?: string[]
  /** The file of --metrics-token-file need not be there yet. */
  tokenMayComeLater?: boolean
  open(parts: { names: string[]; log: Log; metrics: Registry }): Promise<Opened>
}

export interface Opened extends Pick<Endpoints, 'routes' | 'ready'> {
  dir: string | undefined
  /** Not asked if --tls-cert is given. */
  certificate(): Promise<KeyPair>
  /** In place of the token file. */
  authorize?: Authorize | undefined
  describe(): object
  /** For the first line of the log, and for --json. */
  facts: object
  /** Its work besides the routes. It ends soon after `stop` is aborted; if it fails, so does the service. */
  run?(stop: AbortSignal): Promise<void>
}

const SIGNALS = ['SIGTERM', 'SIGINT'] as const

/** Runs a service until it is told to stop. With no --listen it opens no port. */
export async function serve(
  flags: ServeFlags,
  { name, localNames, tokenMayComeLater, open }: Application,
): Promise<Report> {
  const { 'tls-cert': tlsCert, 'tls-key': tlsKey, 'metrics-token-file': tokenFile } = flags
  const listen = flags.listen === undefined ? undefined : parseListen(flags.listen)
  const given = tlsCert !== undefined && tlsKey !== undefined ? givenCertificate(tlsCert, tlsKey) : undefined
  const names = given || !listen ? [] : serviceNames(listen, flags.san, localNames)
  const limits = limitsFor(rateOf(flags))
  const { log, begin, flush } = serviceLog(flags.json ? process.stderr : process.stdout)
  const byToken = tokenFileAuthorizer(tokenFile, log, { mayComeLater: tokenMayComeLater === true })
  const metrics = new Registry()
  collectDefaultMetrics({ register: metrics, eventLoopMonitoringPrecision: 100 })

  const {
    dir,
    routes,
    ready,
    certificate,
    authorize = byToken,
    describe,
    facts,
    run,
  } = await open({ names, log, metrics })
  const config = () => ({ dir, listen, names, tlsCert, metricsToken: tokenFile, [name]: describe() })
  const endpoints = { routes, ready, metrics, config, authorize, log }
  const service = listen && (await startService({ ...endpoints, listen, certificate: given ?? certificate, limits }))
  const host = names.find((each) => !each.startsWith('*')) ?? listen?.host
  const url = service && host ? urlOf({ host, port: service.port }) : null
  const stop = new AbortController()
  const stopped = nextSignal().then((signal) => {
    log('info', 'stopping', { signal })
    stop.abort()
  })
  begin(url ? 'listening' : 'started', { url, ...facts, names, pid: process.pid })
  try {
    await Promise.all([stopped, run?.(stop.signal)])
  } finally {
    await service?.close()
    flush()
    log('info', 'stopped')
    // An abandoned request may still wait for Vault or Kubernetes.
    setTimeout(() => process.exit(), SECOND).unref()
  }
  return { json: { url, ...facts }, text: '' }
}

/** An address that is allowed more requests stands for more nodes, and so may hold more connections too. */
function limitsFor(ratePerSource: number): { ratePerSource: number; connectionsPerSource: number } {
  const scaled = Math.round(LIMITS.connectionsPerSource * Math.max(1, ratePerSource / LIMITS.ratePerSource))
  return { ratePerSource, connectionsPerSource: Math.min(scaled, LIMITS.connections) }
}

/** Lines wait for `begin`, so that its own is the first. */
function serviceLog(stream: NodeJS.WriteStream): {
  log: Log
  begin(event: string, fields: object): void
  flush(): void
} {
  const write = (line: string) => stream.write(line)
  let early: string[] | undefined = []
  return {
    ...boundedLog(jsonLog((line) => (early ? early.push(line) : write(line)))),
    begin(event, fields) {
      jsonLog(write)('info', event, { ...fields })
      early?.forEach(write)
      early = undefined
    },
  }
}

/** The handlers stay: a supervisor may signal both a process and its group, and the stop has a limit of its own. */
function nextSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const signal of SIGNALS) process.on(signal, resolve)
  })
}
