// A certificate's issuer and its life.
import { YEAR } from '../../../lib/duration.js'
import { day } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaFile } from '../model.js'

/** The CA that signed a leaf, itself or through the intermediates that follow it. Only signatures count. */
export function issuerOf(
  [leaf, ...rest]: readonly Certificate[],
  cas: readonly Certificate[],
): Certificate | undefined {
  if (!leaf) return undefined
  // A bundle may hold one CA twice, with an old and a new end date.
  const [direct] = cas.filter((ca) => leaf.isSignedBy(ca)).sort((a, b) => b.notAfter.getTime() - a.notAfter.getTime())
  const [next] = rest
  return direct ?? (next?.isCa && leaf.isSignedBy(next) ? issuerOf(rest, cas) : undefined)
}

/** The end dates that a leaf depends on. Its own CA needs no cross-certificate, so that one may expire first. */
export function neededEnds(chain: readonly Certificate[], cas: readonly Certificate[]): Date[] {
  const needed = cas.some((ca) => chain[0]?.isSignedBy(ca)) ? chain.slice(0, 1) : chain
  return needed.map(({ notAfter }) => notAfter)
}

/** In milliseconds. Older versions of kubeadm give each leaf a year from now, but the start date of its CA. */
export function lifeOf({ notBefore, notAfter }: Certificate, ca: CaFile | undefined): number {
  const life = notAfter.getTime() - notBefore.getTime()
  const startsWithCa = ca?.certificates.some((one) => one.notBefore.getTime() === notBefore.getTime())
  return startsWithCa ? Math.min(life, YEAR) : life
}

/** When the last third of its life begins. */
export function dueDateOf(certificate: Certificate, ca: CaFile | undefined): Date {
  return new Date(certificate.notAfter.getTime() - lifeOf(certificate, ca) / 3)
}

/** Whether it is in the last third of its life, or past it. */
export const isDue = (certificate: Certificate, ca: CaFile | undefined, now: Date): boolean =>
  now > dueDateOf(certificate, ca)

export const describeEnd = (end: Date, now = new Date()): string =>
  `${end < now ? 'expired' : 'expires'} on ${day(end)}`
