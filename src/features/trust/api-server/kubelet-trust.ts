import { readCaRecords } from '../../../core/node/ca-records.js'
import type { CaFacts } from '../../../core/node/facts.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { CLOCK_SLACK_SECONDS } from './desired-files.js'

/** Whom an API server believes when it dials a kubelet. */
export interface KubeletTrust {
  /** Its --kubelet-certificate-authority; empty if it verifies nothing. */
  caFile: string
  /** That file is the one that certlet keeps. */
  isBundle: boolean
  /** Undefined if the file was not found. */
  trusted: Certificate[] | undefined
  /** False if the file was written after the process read it. */
  loaded: boolean
}

export interface ControlPlaneTrust {
  ca: Pick<CaFacts, 'bundle' | 'apiBundle' | 'replaced' | 'history'>
  /** Undefined on a node that has no API server. */
  server: KubeletTrust | undefined
}

export async function inspectKubeletTrust(node: RemoteNode): Promise<ControlPlaneTrust> {
  const reply = await node.runAgainIfDropped('inspect_kubelet_trust')
  const ca = {
    ...readCaRecords(reply),
    bundle: reply.certificates('ca-bundle'),
    apiBundle: reply.certificates('api-bundle'),
  }
  const caFile = reply.text('ca-file')
  if (caFile === undefined) return { ca, server: undefined }
  const trusted = reply.has('trusted') ? reply.certificates('trusted') : undefined
  const outdated = Number(reply.text('written')) > Number(reply.text('started')) + CLOCK_SLACK_SECONDS
  return { ca, server: { caFile, isBundle: reply.has('is-bundle'), trusted, loaded: !outdated } }
}
