import fc from 'fast-check'

/** Options for fc.assert: every run tries the same values. */
export const seeded = (numRuns = 200) => ({ seed: 10250, numRuns })

const label = fc
  .stringMatching(/^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/, { size: 'max' })
  .filter((text) => !text.startsWith('xn--'))

/** A normalised DNS name. */
export const dnsName = fc.array(label, { minLength: 1, maxLength: 3 }).map((labels) => labels.join('.'))

export const ipv4 = fc.ipV4()

/** In full, and rich in zeros, whose shortening is where spellings differ. Never IPv4-mapped. */
export const ipv6 = fc
  .array(fc.oneof(fc.constant(0), fc.nat(0xfffe)), { minLength: 8, maxLength: 8 })
  .map((groups) => groups.map((group) => group.toString(16).padStart(4, '0')).join(':'))

export const anyName = fc.oneof(dnsName, ipv4, ipv6)
