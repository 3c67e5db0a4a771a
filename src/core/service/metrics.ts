import { Counter, Gauge, Histogram, type Registry } from 'prom-client'
import { SECOND } from '../../lib/duration.js'

/** A node's name, and when its certificate expires, in milliseconds since 1970. */
export type NodeExpiry = [node: string, notAfter: number]

/** Registers metrics whose names begin with certlet_SUBSYSTEM_. */
export class Metrics {
  constructor(
    private readonly registry: Registry,
    private readonly subsystem: string,
  ) {}

  counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter(this.#options(name, help, labelNames))
  }

  histogram(name: string, help: string, ...labelNames: string[]): Histogram {
    return new Histogram(this.#options(name, help, labelNames))
  }

  /** `read` is called at each scrape. */
  gauge(name: string, help: string, read: () => number): void {
    const gauge = new Gauge({ ...this.#options(name, help), collect: (): void => gauge.set(read()) })
  }

  /** If `read` fails, the last values stay, so that alerts on them keep working. /readyz reports the failure. */
  nodeExpiryGauge(help: string, read: () => Promise<NodeExpiry[]>): void {
    new Gauge({
      ...this.#options('certificate_expiry_timestamp_seconds', help, ['node']),
      async collect() {
        const expiries = await read().catch(() => undefined)
        if (!expiries) return
        this.reset()
        for (const [node, notAfter] of expiries) this.set({ node }, notAfter / SECOND)
      },
    })
  }

  #options(name: string, help: string, labelNames: string[] = []) {
    return { name: `certlet_${this.subsystem}_${name}`, help, labelNames, registers: [this.registry] }
  }
}
