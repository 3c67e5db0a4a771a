import { snapshot } from '../../support/cli.js'

/** All but certlet's own records. */
export const filesOf = (node) => [
  snapshot(node.path('/etc/kubernetes')),
  { ...snapshot(node.pkiDir), certlet: undefined },
]
export const renewedIn = ({ nodes }) => nodes.map(({ certificates }) => certificates.map(({ name }) => name).sort())
export const daysLeft = (certificate) => Math.round((Date.parse(certificate.validTo) - Date.now()) / 86_400_000)
/** Of the API server, etcd, the scheduler and the controller manager. */
export const startsOf = (cp) => [cp.apiServer, cp.etcd, cp.scheduler, cp.controllerManager].map(({ starts }) => starts)
export const errorsIn = ({ error, nodes = [] }) => JSON.stringify([error, ...nodes.map((node) => node.error)])
