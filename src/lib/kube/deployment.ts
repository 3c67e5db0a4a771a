import type { KubeObject } from './object.js'

/** The fields of a Deployment that show how far its rollout is. */
export interface Rollout extends KubeObject {
  spec: { replicas?: number }
  status?: Partial<Record<'observedGeneration' | 'replicas' | 'updatedReplicas' | 'availableReplicas', number>>
}

export function isRolledOut({ metadata, spec: { replicas = 1 }, status = {} }: Rollout): boolean {
  const counts = [status.replicas, status.updatedReplicas, status.availableReplicas]
  return (
    (status.observedGeneration ?? 0) >= (metadata.generation ?? 0) && counts.every((count = 0) => count === replicas)
  )
}
