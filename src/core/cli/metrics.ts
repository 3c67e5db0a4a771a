import { SECOND } from '../../lib/duration.js'

export const epochSeconds = (date: Date): number => Math.floor(date.getTime() / SECOND)

/** Gauges for one command's output, in the text format that node_exporter's textfile collector reads. */
export async function openMetrics(prefix: string) {
  const { Gauge, Registry } = (await import('prom-client')).default
  const registry = new Registry()
  return {
    gauge: (name: string, help: string, ...labelNames: string[]) =>
      new Gauge({ name: `${prefix}_${name}`, help, labelNames, registers: [registry] }),
    text: async (): Promise<string> => (await registry.metrics()).trimEnd(),
  }
}
