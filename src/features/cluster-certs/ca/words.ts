import type { CaName } from '../model.js'

/** What `--ca` calls each CA. */
export const CA_WORDS = {
  ca: 'kubernetes',
  'etcd-ca': 'etcd',
  'front-proxy-ca': 'front-proxy',
} as const satisfies Record<CaName, string>
