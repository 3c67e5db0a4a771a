import { Counter, Gauge, Histogram, type Registry } from 'prom-client'

export interface Readings {
  connections(): number
  certificateEnd(): Date
}

export interface ServiceMetrics {
  answered(path: string, status: number, seconds: number): void
  dropped(): void
}

export function serviceMetrics(registry: Registry, readings: Readings): ServiceMetrics {
  const about = (name: string, help: string) => ({ name: `certlet_service_${name}`, help, registers: [registry] })
  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      ...about(name, help),
      collect() {
        this.set(read())
      },
    })
  gauge('connections', 'Open connections.', readings.connections)
  gauge(
    'certificate_expiry_timestamp_seconds',
    "When the service's own certificate ends.",
    () => readings.certificateEnd().getTime() / 1000,
  )
  const requests = new Counter({ ...about('requests_total', 'Answered requests.'), labelNames: ['path', 'status'] })
  const durations = new Histogram({ ...about('request_duration_seconds', 'Time to answer.'), labelNames: ['path'] })
  const drops = new Counter(about('dropped_connections_total', 'Connections past a limit, or with a failed handshake.'))
  return {
    answered(path, status, seconds) {
      requests.inc({ path, status })
      durations.observe({ path }, seconds)
    },
    dropped: () => drops.inc(),
  }
}
