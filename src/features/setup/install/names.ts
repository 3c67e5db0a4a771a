/** Node.js 24 is supported until April 2028. */
export const DEFAULT_IMAGE = 'docker.io/library/node:24.19.0-trixie-slim'

export type Component = 'signer' | 'renewer'

export const SIGNER_NAMESPACE = 'certlet-system'
export const RENEWER_NAMESPACE = 'certlet-renewer'
export const CA_SECRET = 'certlet-ca'

export const NAMESPACES: Record<Component, string> = { signer: SIGNER_NAMESPACE, renewer: RENEWER_NAMESPACE }

/** The name of a component's Deployment, ServiceAccount and Lease. */
export const nameOf = (component: Component): string => `certlet-${component}`

export const MANAGED_BY = 'app.kubernetes.io/managed-by'
/** Tells the objects of `setup` from those of `certlet manifests`, which have the same names. */
export const MANAGER = 'certlet-setup'

export const labelsOf = (component: Component): Record<string, string> => ({
  'app.kubernetes.io/name': 'certlet',
  'app.kubernetes.io/component': component,
  [MANAGED_BY]: MANAGER,
})

/** A query for the objects and pods that `setup` made for a component. */
export const selectorOf = (component: Component): string =>
  `labelSelector=${encodeURIComponent(`${MANAGED_BY}=${MANAGER},app.kubernetes.io/component=${component}`)}`
