import { collectDefaultMetrics, Registry } from 'prom-client'
import { SECOND } from '../../lib/duration.js'
import type { Report } from '../cli/command.js'
import { parseCountFlag } from '../cli/flags.js'
import { certificateFromFiles, type KeyPair } from './certificate.js'
import { LIMITS } from './limits.js'
import { jsonLog, type Log, rateLimitedLog } from './log.js'
import { Metrics } from './metrics.js'
import { tokenFileAuthorizer } from './metrics-token.js'
import type { Authorize, Endpoints } from './router.js'
import { parseListen, type ServeFlags, serviceNames } from './serve-flags.js'
import { startServer, urlOf } from './server.js'

/** What one `serve` command provides. */
interface ServiceDefinition {
  /** The word after "serve", and after "certlet_" in its metrics. */
  name: string
  /** The names for its certificate if the flags give none. Without these, a name is required. */
  defaultNames?: string[]
  open(parts: ServiceParts): Promise<Service>
}

/** What `serve` provides to a service. */
export interface ServiceParts {
  /** For the service's own certificate. */
  names: string[]
  log: Log
  metrics: Metrics
}

export interface Service extends Pick<Endpoints, 'routes' | 'ready' | 'moreMetrics'> {
  dir: string | undefined
  /** Not called if --tls-cert is given. */
  certificate(): Promise<KeyPair>
  /** Replaces the check against --metrics-token-file. */
  authorize?: Authorize | undefined
  /** For /configz. */
  describe(): object
  /** For the first line of the log, and for --json. */
  startupFields: object
  /** Background work. It must end soon after `stop` aborts. If it fails, the service stops. */
  run?(stop: AbortSignal): Promise<void>
}

/** Runs a service until it is told to stop. With no --listen it opens no port. */
export async function serve(flags: ServeFlags, { name, defaultNames, open }: ServiceDefinition): Promise<Report> {
  const { 'tls-cert': tlsCert, 'tls-key': tlsKey, 'metrics-token-file': tokenFile } = flags
  const listen = flags.listen === undefined ? undefined : parseListen(flags.listen)
  const fromFiles = tlsCert !== undefined && tlsKey !== undefined ? certificateFromFiles(tlsCert, tlsKey) : undefined
  const names = fromFiles || !listen ? [] : serviceNames(listen, flags.san, defaultNames)
  const limits = limitsFor(parseCountFlag('rate-limit', flags['rate-limit'], 0, 1_000_000))
  const { log, logFirst, flush } = serviceLog(flags.json ? process.stderr : process.stdout)
  // With --metrics-auth token the file may be missing, as when a pod mounts it from an optional Secret.
  const byToken = tokenFileAuthorizer(tokenFile, log, { optional: flags['metrics-auth'] === 'token' })
  const metrics = new Registry()
  collectDefaultMetrics({ register: metrics, eventLoopMonitoringPrecision: 100 })

  const service = await open({ names, log, metrics: new Metrics(metrics, name) })
  const { dir, routes, ready, moreMetrics, authorize = byToken, startupFields } = service
  const config = () => ({ dir, listen, names, tlsCert, metricsToken: tokenFile, [name]: service.describe() })
  const endpoints = { routes, ready, metrics, moreMetrics, config, authorize, log }
  const certificate = fromFiles ?? service.certificate
  const server = listen && (await startServer({ ...endpoints, listen, certificate, limits }))
  const host = names.find((each) => !each.startsWith('*')) ?? listen?.host
  const url = server && host ? urlOf({ host, port: server.port }) : null
  const stop = new AbortController()
  const stopped = nextSignal().then((signal) => {
    log('info', 'stopping', { signal })
    stop.abort()
  })
  logFirst(url ? 'listening' : 'started', { url, ...startupFields, names, pid: process.pid })
  try {
    await Promise.all([stopped, service.run?.(stop.signal)])
  } finally {
    await server?.close()
    flush()
    log('info', 'stopped')
    // An abandoned request may still wait for Vault or Kubernetes.
    setTimeout(() => process.exit(), SECOND).unref()
  }
  return { json: { url, ...startupFields }, text: '' }
}

/** A higher rate limit means more nodes behind one address, so the connection limit grows with it. */
function limitsFor(ratePerSource: number): { ratePerSource: number; connectionsPerSource: number } {
  const scaled = Math.round(LIMITS.connectionsPerSource * Math.max(1, ratePerSource / LIMITS.ratePerSource))
  return { ratePerSource, connectionsPerSource: Math.min(scaled, LIMITS.connections) }
}

/** Holds lines back until `logFirst`, so that a reader finds the URL on the first line. */
function serviceLog(stream: NodeJS.WriteStream) {
  const write = (line: string) => stream.write(line)
  let early: string[] | undefined = []
  return {
    ...rateLimitedLog(jsonLog((line) => (early ? early.push(line) : write(line)))),
    logFirst(event: string, fields: object): void {
      jsonLog(write)('info', event, { ...fields })
      early?.forEach(write)
      early = undefined
    },
  }
}

/** The handlers stay, as a supervisor may signal both the process and its group. Shutdown has its own time limit. */
function nextSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, resolve)
  })
}
