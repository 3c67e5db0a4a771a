import type { InterfaceAddress } from '../../../core/node/addresses.js'
import type { Facts } from '../../../core/node/facts.js'
import { type Claims, MAX_CLAIMS } from '../protocol.js'

// A busy node has one of these for every pod or Service, and none can reach a certificate.
const isFiller = ({ address, device }: InterfaceAddress): boolean =>
  address.startsWith('fe80:') || device?.startsWith('kube-ipvs') === true

export function claimsOf({ addresses, kubelet, apiEndpoint }: Facts): Claims {
  const interfaces = [...addresses.filter((item) => !isFiller(item)), ...addresses.filter(isFiller)]
  return { interfaces: interfaces.slice(0, MAX_CLAIMS), dialled: kubelet.nodeIps.slice(0, MAX_CLAIMS), apiEndpoint }
}
